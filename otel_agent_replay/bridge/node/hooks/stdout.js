"use strict";
/** Standard output, which is part of a run's result. In a replay the player prints it, among what skipped tools had. */

const fs = require("node:fs");
const { bytesOf, isChunk } = require("../bytes.js");
const callers = require("../callers.js");
const channel = require("../channel.js");
const { intercept, wrap } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const terminal = require("../terminal.js");

/** @type {unknown[]} */
const STDOUT_NAMES = [1, "/dev/stdout"];
// These write what a hook above them has already seen.
const LOWER_LAYERS = ["node:fs", "node:internal/fs/sync_write_stream"];

function install() {
  for (const name of ["write", "end"]) {
    intercept(process.stdout, name, (original, receiver, [chunk, ...rest]) => {
      const isTaken = print(chunk, rest[0]) && settings.is_replay;
      return original.call(receiver, isTaken ? "" : chunk, ...rest);
    });
  }
  for (const name of ["writeSync", "write"]) intercept(fs, name, writeToDescriptor);
  for (const name of ["writeFileSync", "appendFileSync"]) {
    intercept(fs, name, function hook(original, receiver, args) {
      const [file, data, options] = args;
      const isPrinted = isStdout(file, hook) && print(data, options?.encoding ?? options);
      if (!isPrinted) return Reflect.apply(original, receiver, args);
      if (!settings.is_replay) scopes.muted(() => Reflect.apply(original, receiver, args));
    });
  }
  terminal.install();
}

/**
 * @param {unknown} file
 * @param {Function} hook
 */
function isStdout(file, hook) {
  return STDOUT_NAMES.includes(file) && !LOWER_LAYERS.includes(callers.caller(hook).file);
}

/**
 * A write may be partial, or fail and be tried again, so a recording takes only what has been written.
 * @type {import("../guard.js").Hook}
 */
function writeToDescriptor(original, receiver, args) {
  const [fd, data, ...rest] = args;
  const scope = fd === 1 && isStdout(fd, writeToDescriptor) && printingScope();
  if (!scope || !isChunk(data)) return Reflect.apply(original, receiver, args);
  const bytes = partWritten(data, rest);
  const send = (size = bytes.length) => (sendOutput(scope, bytes.subarray(0, size)), size);
  const callback = args.at(-1);
  if (typeof callback !== "function") return send(settings.is_replay ? undefined : original(...args));
  if (settings.is_replay) return void setImmediate(callback, null, send(), data);
  const onWritten = wrap(callback, (deliver, _, [error, size]) => deliver(error, error ? size : send(size), data));
  original(...args.slice(0, -1), onWritten);
}

/**
 * @param {string | ArrayBufferView} data
 * @param {any[]} rest The other arguments of `fs.write`.
 */
function partWritten(data, [first, second]) {
  if (typeof data === "string") return bytesOf(data, second);
  const { offset, length } = first && typeof first === "object" ? first : { offset: first, length: second };
  const rest = bytesOf(data).subarray(typeof offset === "number" ? offset : 0);
  return typeof length === "number" ? rest.subarray(0, length) : rest;
}

/** Returns the current scope, or null if what is being written is not part of the result. */
function printingScope() {
  const scope = scopes.current();
  return scope && !terminal.isEchoingSecret() && !callers.isLogging() ? scope : null;
}

/**
 * Returns whether what is being written counts as the agent's output.
 * @param {unknown} chunk
 * @param {unknown} encoding
 */
function print(chunk, encoding) {
  if (!isChunk(chunk)) return false;
  const scope = printingScope();
  if (scope) sendOutput(scope, bytesOf(chunk, encoding));
  return Boolean(scope);
}

/**
 * @param {import("../scope.js").Scope} scope
 * @param {Buffer} bytes
 */
function sendOutput(scope, bytes) {
  // A replay waits for the player, so that a log line, which goes straight out, does not overtake this.
  channel.exchange({ type: "print", inside: scope.inside }, bytes);
}

module.exports = { install };
