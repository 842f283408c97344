"use strict";
/** Environment variables. The bridge decides which reads count, as it knows the names that configure an SDK. */

const { MessagePort } = require("node:worker_threads");
const callers = require("../callers.js");
const channel = require("../channel.js");
const { intercept, wrap } = require("../intercept.js");
const reads = require("../reads.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

const real = process.env;
/** A variable that the program sets is not an input, since a replay sets it again. */
const setByAgent = new Set(/** @type {(string | symbol)[]} */ (settings.set_by_launcher));
/** @type {Map<string, { live?: string, value?: string, isOwn: boolean }>} */
const answers = new Map();
/** Where the variables were last listed, as by `{ ...process.env }`, and what that listing gives in a replay. */
let listing = { position: "", inFunction: "", values: /** @type {Record<string, string | null>} */ ({}) };

function install() {
  if (settings.is_replay) restore(channel.askSync({ type: "recorded_variables" }, asData(real)).values);
  /** @type {any} */
  const hooked = new Proxy(real, {
    get: wrap(Reflect.get, function hook(original, _, [, name]) {
      return isVariable(name) ? read(name, hook) : original(real, name);
    }),
    has: wrap(Reflect.has, function hook(original, _, [, name]) {
      return isVariable(name) ? read(name, hook) !== undefined : original(real, name);
    }),
    getOwnPropertyDescriptor: wrap(Reflect.getOwnPropertyDescriptor, function hook(_original, _, [, name]) {
      const value = isVariable(name) ? read(name, hook, { isLookup: true }) : undefined;
      return value === undefined ? undefined : { value, writable: true, enumerable: true, configurable: true };
    }),
    ownKeys: wrap(Reflect.ownKeys, function hook(original) {
      list(hook);
      return original(real);
    }),
    set: wrap((_, name, value) => Reflect.set(real, name, value), change),
    defineProperty: wrap(Reflect.defineProperty, change),
    deleteProperty: wrap(Reflect.deleteProperty, change),
  });
  process.env = hooked;
  intercept(process, "loadEnvFile", loadFile);
  keepCloneable(hooked);
}

/**
 * @param {string | symbol} name
 * @returns {name is string}
 */
function isVariable(name) {
  return typeof name === "string" && !(name in Object.prototype) && name !== "then" && name !== "toJSON";
}

/** @param {object} variables */
function asData(variables) {
  return Buffer.from(JSON.stringify(variables));
}

/** @param {Record<string, string | null>} values */
function restore(values) {
  for (const [name, value] of Object.entries(values)) {
    if (setByAgent.has(name)) continue;
    if (value === null) delete real[name];
    else real[name] = value;
  }
}

/** @param {import("../callers.js").Caller} caller */
function positionOf({ file, frame }) {
  return `${file}:${frame?.getPosition()}`;
}

/** @param {import("../callers.js").Caller} caller */
function functionOf({ file, frame }) {
  return `${file}:${frame?.getEnclosingLineNumber()}:${frame?.getEnclosingColumnNumber()}`;
}

/**
 * Returns the value that the caller of `hook` is to see.
 * @param {string} name
 * @param {Function} hook
 */
function read(name, hook, { isLookup = false } = {}) {
  const live = real[name];
  const scope = scopes.current();
  if (!scope || setByAgent.has(name)) return live;
  const known = answers.get(name);
  const isKnown = known !== undefined && known.live === live;
  if (isKnown && known.isOwn && known.value === live) return live;
  const caller = callers.caller(hook);
  const isOwn = caller.code === "own";
  // Node reads the variables that decide on colours.
  if (!isOwn && caller.code !== "library" && caller.file !== "node:internal/tty") return live;
  // `for...in` looks each name up again as it goes.
  const isListing = isLookup ? listing.inFunction === functionOf(caller) : listing.position === positionOf(caller);
  if (isListing) return name in listing.values ? (listing.values[name] ?? undefined) : live;
  if (isKnown && known.isOwn === isOwn) return known.value;
  const message = { type: "variable", inside: scope.inside, name, value: live ?? null, is_own: isOwn };
  const value = settings.is_replay ? (channel.askSync(message).value ?? undefined) : (channel.queue(message), live);
  answers.set(name, { live, value, isOwn });
  return value;
}

/**
 * Nothing shows which parts of a copy are used, so the bridge takes the variables that the project's code names.
 * @param {Function} hook
 */
function list(hook) {
  const scope = scopes.current();
  const caller = scope && callers.caller(hook);
  if (!scope || (caller?.code !== "own" && caller?.code !== "library")) return;
  const inherited = asData(Object.fromEntries(Object.entries(real).filter(([name]) => !setByAgent.has(name))));
  const message = { type: "variables_listed", inside: scope.inside };
  const values = settings.is_replay
    ? channel.askSync(message, inherited).values
    : (channel.queue(message, inherited), {});
  listing = { position: positionOf(caller), inFunction: functionOf(caller), values };
  restore(Object.fromEntries(Object.entries(values).filter(([name]) => !(name in real || setByAgent.has(name)))));
}

/**
 * What a loader such as dotenv sets is external, so it stays recorded.
 * @type {import("../guard.js").Hook}
 */
function change(original, _, args) {
  if (!original(...args)) return false;
  const name = args[1];
  const isOwn = Boolean(scopes.current()) && callers.caller(change).code === "own";
  if (isOwn) setByAgent.add(name);
  if (isVariable(name)) channel.queue({ type: "variables_set", is_own: isOwn }, asData({ [name]: real[name] ?? null }));
  return true;
}

/**
 * A replay can do without the file, as it has the variables.
 * @type {import("../guard.js").Hook}
 */
function loadFile(original, receiver, args) {
  const place = reads.locate(loadFile);
  try {
    Reflect.apply(original, receiver, args);
  } catch (error) {
    if (reads.read("process.loadEnvFile", place, false)) return;
    throw error;
  }
  reads.read("process.loadEnvFile", place, true);
  channel.queue({ type: "variables_set", is_own: false }, asData(real));
}

/**
 * The real `process.env` can be cloned and sent to a worker, and a proxy cannot.
 * @param {object} hooked
 */
function keepCloneable(hooked) {
  /**
   * @param {any} value
   * @returns {any}
   */
  function withCopy(value, depth = 4) {
    if (value === hooked) return { ...hooked };
    const isPlain = Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype);
    if (!isPlain || !depth) return value;
    if (Array.isArray(value)) return value.map((item) => withCopy(item, depth - 1));
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withCopy(item, depth - 1)]));
  }
  /** @type {import("../guard.js").Hook} */
  function clone(original, receiver, args) {
    try {
      return Reflect.apply(original, receiver, args);
    } catch (error) {
      if (/** @type {Error} */ (error)?.name !== "DataCloneError") throw error;
      return original.call(receiver, withCopy(args[0]), ...args.slice(1));
    }
  }
  intercept(globalThis, "structuredClone", clone);
  intercept(MessagePort.prototype, "postMessage", clone);
}

module.exports = { install, setByAgent };
