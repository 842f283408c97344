"use strict";
/** Tells the bridge the outcomes of operations on paths or, in a replay, asks for them. */

const { resolve } = require("node:path");
const { fileURLToPath } = require("node:url");
const channel = require("../channel.js");
const { systemError } = require("../native.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const authors = require("./authors.js");
const { isAsynchronous } = require("./binding.js");

/** @typedef {import("./binding.js").Use} Use */
/** @typedef {import("../channel.js").Message} Message */

const NOT_A_FILE = /^\/(dev|proc|sys)(\/|$)/;
const INSTALLED = /\/node_modules(\/|$)/;
// Until a replay has changed a file, what is not recorded can be read without asking where it is.
const changed = { any: false, installed: false };

/**
 * Returns the use of a path that is starting, or undefined if the bridge need not know of it.
 * @param {unknown} given
 * @param {"look" | "read" | "change"} purpose
 * @returns {Use | undefined}
 */
function useOf(given, purpose) {
  const path = absolute(given);
  if (!path || NOT_A_FILE.test(path)) return undefined;
  const scope = scopes.current();
  const isInstalled = INSTALLED.test(path);
  if (purpose === "change") {
    changed.any = true;
    changed.installed ||= isInstalled;
  }
  // A package's own files are not recorded, but the order in which operations on them end is.
  const author = scope && (purpose === "change" || !isInstalled || isAsynchronous()) ? authors.current() : undefined;
  // A loader such as dotenv reads secrets, which the bridge must learn.
  const isOfInterest = typeof author === "string" || (author === null && purpose === "read");
  const mayHaveMoved = settings.is_replay && (isInstalled ? changed.installed : changed.any);
  return isOfInterest || mayHaveMoved ? { path, author: author ?? null, inside: scope?.inside ?? "" } : undefined;
}

/**
 * Returns a path as the native layer is given it.
 * @param {unknown} given
 */
function plain(given) {
  return given instanceof URL && given.protocol === "file:" ? fileURLToPath(given) : given;
}

/**
 * Returns "" for a descriptor, or if the working directory has gone.
 * @param {unknown} given
 */
function absolute(given) {
  try {
    const text = given instanceof Uint8Array ? Buffer.from(given).toString() : plain(given);
    return typeof text === "string" && text ? scopes.muted(() => resolve(text)) : "";
  } catch {
    return "";
  }
}

/**
 * Reports the outcome of an operation in a recording.
 * @param {Use} use
 * @param {[string, ...unknown[]]} call The name of the bridge's operation, and its arguments.
 * @param {any} error
 * @param {() => Message} [result]
 * @param {Uint8Array} [data]
 */
function report(use, [operation, ...rest], error, result, data) {
  if (error && !(error.errno < 0)) return; // Node refused the arguments, as it will in a replay.
  const outcome = error ? { errno: -error.errno } : result?.();
  channel.queue({ type: "file", ...use, operation, arguments: rest, ...outcome }, data);
}

/**
 * Returns or throws the outcome of an operation in a replay.
 * @param {Use} use
 * @param {[string, ...unknown[]]} call
 * @param {string} syscall
 * @param {unknown[]} given The paths that an error names.
 */
function ask(use, [operation, ...rest], syscall, ...given) {
  const reply = channel.askSync({ type: "file", ...use, operation, arguments: rest });
  if (!("errno" in reply)) return reply.value;
  const [path, dest] = given.map(String);
  throw systemError(-reply.errno, syscall, dest === undefined ? { path } : { path, dest });
}

module.exports = { absolute, ask, plain, report, useOf };
