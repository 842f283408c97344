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
const events = require("./events.js");

const FACTORY = /^create(Gunzip|Unzip|Inflate|InflateRaw|BrotliDecompress|ZstdDecompress)$/;
/** @type {import("../scope.js").Scope | undefined} That of the response whose head a client is being given. */
let answering;

function install() {
  for (const name of Object.keys(zlib).filter((key) => FACTORY.test(key))) {
    intercept(zlib, name, (original, receiver, args) => {
      const stream = Reflect.apply(original, receiver, args);
      if (answering) orderEnd(stream, answering);
      return stream;
    });
  }
}

/**
 * Runs the action that gives a client a response's head, on which it sets up any decompression.
 * @template T
 * @param {import("../scope.js").Scope} scope
 * @param {() => T} action
 */
function givingHead(scope, action) {
  answering = scope;
  try {
    return scopes.using(scope, action);
  } finally {
    answering = undefined;
  }
}

/**
 * @param {import("node:stream").Transform} stream
 * @param {import("../scope.js").Scope} scope
 */
function orderEnd(stream, scope) {
  const event = events.next(scope, "decompressed");
  let hasEnded = false;
  intercept(stream, "push", (push, receiver, args) => {
    const proceed = () => scopes.using(scope, () => Reflect.apply(push, receiver, args));
    if (args[0] !== null) return proceed();
    if (hasEnded) return false;
    hasEnded = true;
    if (!settings.is_replay) turns.take(event);
    else if (events.replay(event, proceed)) return false;
    return proceed();
  });
  // If the agent leaves it sooner this time, nothing is to wait for its turn.
  if (settings.is_replay) stream.once("close", () => hasEnded || events.replay(event, () => {}));
}

module.exports = { givingHead, install };
