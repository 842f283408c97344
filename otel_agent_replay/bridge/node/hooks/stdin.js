"use strict";
/** Input from the user or a pipe. A replay has no stdin. */

const fs = require("node:fs");
const { bytesOf } = require("../bytes.js");
const { unwrap } = require("../calls.js");
const { intercept, interceptGetter } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const { outcomeOf, step } = require("../stdin/steps.js");
const { recordStream, replayedStream } = require("../stdin/stream.js");
const values = require("../values.js");

/** @typedef {import("../scope.js").Scope} Scope */

/** @type {unknown[]} */
const STDIN_NAMES = [0, "/dev/stdin"];

function install() {
  /** @type {import("node:stream").Readable | undefined} */
  let stream;
  interceptGetter(process, "stdin", (original) => {
    return (stream ??= settings.is_replay ? replayedStream() : recordStream(original.call(process)));
  });
  hookWholeReads();
  intercept(fs, "readSync", (original, receiver, args) => {
    const scope = args[0] === 0 && scopes.current();
    return scope ? readInto(scope, original, args) : Reflect.apply(original, receiver, args);
  });
}

/**
 * Records or replays a read that blocks.
 * @param {Scope} scope
 * @param {() => Buffer | string} perform
 * @returns {Buffer | string}
 */
function readSync(scope, perform) {
  if (settings.is_replay) return unwrap(step(scope));
  try {
    const piece = scopes.muted(perform);
    step(scope, outcomeOf(piece));
    return piece;
  } catch (error) {
    step(scope, { error: values.encodeError(error) });
    throw error;
  }
}

function hookWholeReads() {
  const encodingOf = (/** @type {any} */ options) => (typeof options === "string" ? options : options?.encoding);
  const decode = (/** @type {Buffer | string} */ whole, /** @type {any} */ options) =>
    encodingOf(options) ? Buffer.from(whole).toString(encodingOf(options)) : Buffer.from(whole);
  intercept(fs, "readFileSync", (original, receiver, args) => {
    const scope = STDIN_NAMES.includes(args[0]) && scopes.current();
    if (!scope) return Reflect.apply(original, receiver, args);
    const whole = readSync(scope, () => bytesOf(original(...args), encodingOf(args[1])));
    return decode(whole, args[1]);
  });
  intercept(fs.promises, "readFile", (original, receiver, args) => {
    const scope = args[0] === STDIN_NAMES[1] && scopes.current();
    if (!scope) return Reflect.apply(original, receiver, args);
    return process.stdin.toArray().then((pieces) => decode(Buffer.concat(pieces), args[1]));
  });
}

/**
 * @param {Scope} scope
 * @param {Function} original
 * @param {any[]} args Those of `fs.readSync`.
 */
function readInto(scope, original, args) {
  const [, view, third] = args;
  const offset = (typeof third === "number" ? third : third?.offset) ?? 0;
  const target = () => bytesOf(view).subarray(offset);
  const piece = readSync(scope, () => {
    const size = original(...args);
    return target().subarray(0, size);
  });
  return Buffer.from(piece).copy(target());
}

module.exports = { install };
