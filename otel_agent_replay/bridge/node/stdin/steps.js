"use strict";
/** The steps of standard input. */

const { isUtf8 } = require("node:buffer");
const { unwrap } = require("../calls.js");
const channel = require("../channel.js");
const { newId } = require("../ids.js");
const values = require("../values.js");

/** @typedef {import("../scope.js").Scope} Scope */
/** @typedef {import("../channel.js").Message} Message */

/**
 * Records a piece, or returns the recorded one.
 * @param {Scope} scope
 * @param {Message} [outcome]
 */
function step(scope, outcome) {
  return channel.exchange({ type: "input", id: newId(), inside: scope.inside, ...outcome });
}

/** @param {Buffer | string | null} piece */
function outcomeOf(piece) {
  return { value: values.encode(Buffer.isBuffer(piece) && isUtf8(piece) ? piece.toString() : piece) };
}

/**
 * Returns the bytes of the scope's next recorded step, without using it up.
 * @param {Scope} scope
 */
function peek(scope) {
  return Buffer.from(unwrap(channel.askSync({ type: "next_input", inside: scope.inside })) ?? "");
}

module.exports = { outcomeOf, peek, step };
