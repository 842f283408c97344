"use strict";
/** The steps of standard input. */

const { isUtf8 } = require("node:buffer");
const { randomBytes } = require("node:crypto");
const { unwrap } = require("../calls.js");
const channel = require("../channel.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const values = require("../values.js");

/** @typedef {import("../scope.js").Scope} Scope */
/** @typedef {import("../channel.js").Message} Message */

/**
 * Records a piece, or returns the recorded one.
 * @param {Scope} scope
 * @param {Message} [outcome]
 */
function step(scope, outcome) {
  const id = scopes.muted(() => randomBytes(8).toString("hex"));
  const message = { type: "input", id, inside: scope.inside, ...outcome };
  return settings.is_replay ? channel.askSync(message) : (channel.send(message), {});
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
