"use strict";
/**
 * Keeps compressed responses in their recorded order.
 *
 * zlib works on other threads, so one answer may overtake another between the socket and the agent. The end of each
 * decompression therefore takes a turn.
 */

const zlib = require("node:zlib");
const { intercept } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const turns = require("../turns.js");

const FACTORY = /^create(Gunzip|Unzip|Inflate|InflateRaw|BrotliDecompress|ZstdDecompress)$/;
/** @typedef {{ scope: import("../scope.js").Scope, number: number }} Exchange */
/** @type {(Exchange & { decoders: number }) | undefined} That of the response whose head a client is being given. */
let answering;

function install() {
  for (const name of Object.keys(zlib).filter((key) => FACTORY.test(key))) {
    intercept(zlib, name, (original, receiver, args) => {
      const stream = Reflect.apply(original, receiver, args);
      // It is named after its request, since a replay may give the heads in another order.
      if (answering) orderEnd(stream, answering.scope, `decompressed#${answering.number}.${++answering.decoders}`);
      return stream;
    });
  }
}

/**
 * Runs the action that gives a client a response's head, on which it sets up any decompression.
 * @template T
 * @param {Exchange} exchange
 * @param {() => T} action
 */
function givingHead({ scope, number }, action) {
  answering = { scope, number, decoders: 0 };
  try {
    return scopes.using(scope, action);
  } finally {
    answering = undefined;
  }
}

/**
 * @param {import("node:stream").Transform} stream
 * @param {import("../scope.js").Scope} scope
 * @param {string} name
 */
function orderEnd(stream, scope, name) {
  const event = { inside: scope.inside, name, ms: 0 };
  let hasEnded = false;
  intercept(stream, "push", (push, receiver, args) => {
    const proceed = () => scopes.using(scope, () => Reflect.apply(push, receiver, args));
    if (args[0] !== null) return proceed();
    if (hasEnded) return false;
    hasEnded = true;
    if (!settings.is_replay) turns.take(event);
    else if (turns.replay(event, proceed)) return false;
    return proceed();
  });
  // If the agent leaves it sooner this time, nothing is to wait for its turn.
  if (settings.is_replay) stream.once("close", () => hasEnded || turns.replay(event, () => {}));
}

module.exports = { givingHead, install };
