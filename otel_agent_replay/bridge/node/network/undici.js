"use strict";
/**
 * `fetch` and undici, at the `Client`, beneath every agent, pool and interceptor.
 *
 * A process may have several copies of undici: Node's, packages, and those inside bundles. None can be reached by name,
 * so each is found when it first constructs a dispatcher, which is an event emitter.
 */

const diagnostics = require("node:diagnostics_channel");
const EventEmitter = require("node:events");
const { intercept, listener, observe } = require("../intercept.js");
const { scopeOfTraffic } = require("./telemetry.js");
const requests = require("./undici-request.js");
const unhooked = require("./unhooked.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

/** @typedef {import("../scope.js").Scope} Scope */

// Carries the scope through a pool's queue, which another request's connection drains.
const SCOPE = Symbol("otr scope");
const created = diagnostics.channel("undici:request:create");
/** @type {WeakSet<object>} */
const inspected = new WeakSet();
/** @type {WeakMap<object, Scope | null>} */
const latestScopes = new WeakMap();

function install() {
  observe(EventEmitter, "init", (_, emitter) => "dispatch" in emitter && hookClassesOf(emitter));
}

/** @param {object} dispatcher */
function hookClassesOf(dispatcher) {
  for (let type = dispatcher; (type = Object.getPrototypeOf(type)) && !inspected.has(type);) {
    inspected.add(type);
    const dispatch = symbolOf(type, "dispatch");
    if (dispatch && Object.hasOwn(type, "pipelining")) intercept(type, dispatch, dispatchByClient);
    else if (dispatch && symbolOf(type, "add client")) intercept(type, dispatch, dispatchByPool);
  }
}

/**
 * @param {object} owner
 * @param {string} description
 * @returns {any}
 */
function symbolOf(owner, description) {
  return Object.getOwnPropertySymbols(owner).find((symbol) => symbol.description === description);
}

/**
 * @param {any} options
 * @returns {Scope | null}
 */
function scopeOf(options) {
  return SCOPE in options ? options[SCOPE] : scopeOfTraffic(String(options.path));
}

/** @type {import("../guard.js").Hook} */
function dispatchByPool(dispatch, pool, [options, handler]) {
  return dispatch.call(pool, { ...options, [SCOPE]: scopeOf(options) }, handler);
}

/** @type {import("../guard.js").Hook} */
function dispatchByClient(dispatch, client, [options, handler]) {
  const scope = scopeOf(options);
  const isTunnel = options.upgrade || options.method === "CONNECT";
  if (scope && isTunnel) unhooked.refuse(options.upgrade === "websocket" ? "WebSocket" : "an HTTP tunnel", scope);
  if (!latestScopes.has(client)) muteConnections(client);
  latestScopes.set(client, scope ?? latestScopes.get(client) ?? null);
  if (!scope || isTunnel) return dispatch.call(client, options, handler);
  if (!settings.is_replay) {
    const record = (/** @type {any} */ request) => requests.record(request, scope, handler);
    return withRequest(record, () => dispatch.call(client, options, handler));
  }
  // A client that seems to be at work already only adds the request to its queue, and this one's is thrown away.
  const standIn = Object.create(client, {
    [symbolOf(client, "queue")]: { value: [] },
    [symbolOf(client, "resuming")]: { value: 1, writable: true },
  });
  /** @type {any} */
  let request;
  withRequest(
    (made) => (request = made),
    () => dispatch.call(standIn, options, handler),
  );
  scopes.using(scope, () => requests.replay(request, scope));
  return true;
}

/**
 * Passes on the request that an action creates, after other instrumentations have added their headers to it.
 * @param {(request: any) => void} onRequest
 * @param {() => boolean} action
 */
function withRequest(onRequest, action) {
  const onCreated = listener(({ request }) => {
    created.unsubscribe(onCreated);
    onRequest(request);
  });
  created.subscribe(onCreated);
  try {
    return action();
  } finally {
    created.unsubscribe(onCreated);
  }
}

/**
 * A client's sockets and a proxy's tunnels are beneath the recorded call. Its events are not: on `drain`, the agent may
 * dispatch more.
 * @param {any} client
 */
function muteConnections(client) {
  intercept(client, symbolOf(client, "connector"), (connect, receiver, args) =>
    scopes.muted(() => Reflect.apply(connect, receiver, args)),
  );
  intercept(client, "emit", (emit, receiver, args) =>
    scopes.using(latestScopes.get(client) ?? null, () => Reflect.apply(emit, receiver, args)),
  );
}

module.exports = { install };
