"use strict";
/** Which run and which step's body the current asynchronous context belongs to. */

const { AsyncLocalStorage } = require("node:async_hooks");
const channel = require("./channel.js");
const settings = require("./settings.js");

/**
 * @typedef {object} Scope
 * @property {string} inside The id of the call whose body this is, or "" for the process.
 * @property {string} [traceId] Absent in a replay.
 * @property {string} [tool] The name of the tool whose body this is.
 * @property {InstanceType<typeof import("./work.js").Work>} [work] That of the request that is being served.
 */

/** @type {Scope} */
const PROCESS = { inside: "", traceId: settings.trace_id };
/** @type {AsyncLocalStorage<Scope | null>} */
const storage = new AsyncLocalStorage();
/** @type {WeakMap<Scope, Map<string, number>>} */
const counts = new WeakMap();

/** Returns the current scope, or null if hooks are to call straight through. */
function current() {
  const scope = storage.getStore();
  if (!channel.isConnected() || scope === null) return null;
  return scope && !scope.work?.hasEnded ? scope : PROCESS;
}

/**
 * Calls a function in a scope, which all the asynchronous work that it starts inherits.
 * @template T
 * @param {Scope | null} scope
 * @param {() => T} action
 */
function using(scope, action) {
  return storage.run(scope, action);
}

/**
 * Turns the hooks off for our own work, and for the layers beneath a hooked call.
 * @template T
 * @param {() => T} action
 */
function muted(action) {
  return storage.run(null, action);
}

/**
 * Returns how many times something has happened in a scope, including this time.
 * @param {Scope} scope
 * @param {string} what
 * @returns {number}
 */
function count(scope, what) {
  const known = counts.get(scope) ?? new Map();
  counts.set(scope, known.set(what, (known.get(what) ?? 0) + 1));
  return known.get(what);
}

module.exports = { count, current, muted, using };
