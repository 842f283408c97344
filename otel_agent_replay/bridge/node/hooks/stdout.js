"use strict";
/** Standard output, which is part of a run's result. In a replay the player prints it, among what skipped tools had. */

const fs = require("node:fs");
const callers = require("../callers.js");
const channel = require("../channel.js");
const { intercept } = require("../intercept.js");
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
      const isTaken = print(bytesOf(chunk, rest[0])) && settings.is_replay;
      return original.call(receiver, isTaken ? "" : chunk, ...rest);
    });
  }
  for (const name of ["writeSync", "write"]) intercept(fs, name, writeToDescriptor);
  for (const name of ["writeFileSync", "appendFileSync"]) {
    intercept(fs, name, function hook(original, receiver, args) {
      const [file, data, options] = args;
      const isPrinted = isStdout(file, hook) && print(bytesOf(data, options?.encoding ?? options));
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
 * @type {import("../intercept.js").Hook}
 */
function writeToDescriptor(original, receiver, args) {
  const [fd, data, ...rest] = args;
  const scope = fd === 1 && isStdout(fd, writeToDescriptor) && printingScope();
  const bytes = scope && partWritten(data, rest);
  if (!scope || !bytes) return Reflect.apply(original, receiver, args);
  const send = (size = bytes.length) => (sendOutput(scope, bytes.subarray(0, size)), size);
  const callback = original.name === "write" ? args.at(-1) : undefined;
  if (typeof callback !== "function") return send(settings.is_replay ? undefined : original(...args));
  if (settings.is_replay) return void setImmediate(callback, null, send(), data);
  original(...args.slice(0, -1), (/** @type {unknown} */ error, /** @type {number} */ size) =>
    callback(error, error ? size : send(size), data),
  );
}

/**
 * @param {unknown} data
 * @param {any[]} rest The other arguments of `fs.write`.
 */
function partWritten(data, [first, second]) {
  if (typeof data === "string") return bytesOf(data, second);
  const { offset, length } = first && typeof first === "object" ? first : { offset: first, length: second };
  const rest = bytesOf(data)?.subarray(typeof offset === "number" ? offset : 0);
  return typeof length === "number" ? rest?.subarray(0, length) : rest;
}

/**
 * Returns null for what cannot be written.
 * @param {unknown} data
 * @param {any} [encoding]
 */
function bytesOf(data, encoding) {
  if (typeof data === "string") return Buffer.from(data, Buffer.isEncoding(encoding) ? encoding : "utf8");
  return ArrayBuffer.isView(data) ? Buffer.from(data.buffer, data.byteOffset, data.byteLength) : null;
}

/** Returns the current scope, or null if what is being written is not part of the result. */
function printingScope() {
  const scope = scopes.current();
  return scope && !terminal.isEchoingSecret() && !callers.isLogging() ? scope : null;
}

/**
 * Returns whether the bytes count as the agent's output.
 * @param {Buffer | null} bytes
 */
function print(bytes) {
  const scope = bytes && printingScope();
  if (scope) sendOutput(scope, bytes);
  return Boolean(scope);
}

/**
 * @param {import("../scope.js").Scope} scope
 * @param {Buffer} bytes
 */
function sendOutput(scope, bytes) {
  // A replay waits for the player, so that a log line, which goes straight out, does not overtake this.
  (settings.is_replay ? channel.askSync : channel.send)({ type: "print", inside: scope.inside }, bytes);
}

module.exports = { install };
