"use strict";
/** Small external values that the agent's code and its libraries read. */

const callers = require("./callers.js");
const channel = require("./channel.js");
const scopes = require("./scope.js");
const settings = require("./settings.js");

/**
 * The fields of a message that say where a read is made.
 * @typedef {{ inside: string, site: string, is_own?: boolean, line?: number }} Place
 */

// By scope and function. A library may poll the clock for as long as the process lives.
const MAX_LIBRARY_READS = 10_000;
const MAX_BATCH_SIZE = 2000;
/** @type {Map<string, Place & { source: string, values: unknown[] }>} */
const batch = new Map();
let batchSize = 0;

/**
 * Returns where a read is made, or null if it is not to be recorded.
 * @param {Function} hook The function that the reader has called.
 * @param {{ fromLibraries?: boolean, byLine?: boolean }} [options] With `byLine`, each line of a library is a site.
 * @returns {Place | null}
 */
function locate(hook, { fromLibraries = true, byLine = false } = {}) {
  const scope = scopes.current();
  if (!scope) return null;
  const caller = callers.caller(hook);
  if (caller.code === "own") return { inside: scope.inside, ...callers.siteOf(caller) };
  const isLibrary = caller.code === "library" || caller.file === "node:child_process"; // It has a command's timeout.
  if (!isLibrary || !fromLibraries) return null;
  let { site } = callers.siteOf(caller);
  if (byLine) site += `+${Number(caller.frame?.getLineNumber()) - Number(caller.frame?.getEnclosingLineNumber())}`;
  const place = { inside: scope.inside, site };
  return isWithinLimit(place) ? place : null;
}

/**
 * Counts a read in the current scope, and returns whether it is still to be recorded.
 * @param {Place} place
 */
function isWithinLimit({ site, is_own }) {
  const scope = scopes.current();
  return scope !== null && (is_own || scopes.count(scope, `read ${site}`) <= MAX_LIBRARY_READS);
}

/**
 * Records a value that is plain JSON, or returns the recorded one in its place.
 * @template T
 * @param {string} source
 * @param {Place | null} place
 * @param {T} live
 * @returns {T}
 */
function read(source, place, live) {
  if (!place) return live;
  if (!settings.is_replay) {
    addToBatch(source, place, live);
    return live;
  }
  const reply = channel.askSync({ type: "read", source, ...place, value: live });
  return "value" in reply ? reply.value : live;
}

/**
 * A loop may read the clock far faster than the bridge can take messages.
 * @param {string} source
 * @param {Place} place
 * @param {unknown} value
 */
function addToBatch(source, place, value) {
  if (batchSize === 0 || batchSize === MAX_BATCH_SIZE) channel.postpone(takeBatch);
  const key = `${source} ${place.inside} ${place.line} ${place.site}`;
  const group = batch.get(key);
  if (group) group.values.push(value);
  else batch.set(key, { source, ...place, values: [value] });
  batchSize++;
}

function takeBatch() {
  const groups = [...batch.values()];
  batch.clear();
  batchSize = 0;
  return { type: "reads", groups };
}

/**
 * Like `read`, for a fact about the whole process.
 * @template T
 * @param {string} source
 * @param {T} live
 */
function readOnce(source, live) {
  return read(source, { inside: "", site: "" }, live);
}

module.exports = { isWithinLimit, locate, read, readOnce };
