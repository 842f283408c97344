"use strict";
/** The ways to install a hook. Each guards it, and keeps the name, the length and the properties of what it replaces. */

const { registerHooks } = require("node:module");
const { guard } = require("./guard.js");

/** @typedef {import("./guard.js").Hook} Hook */

/**
 * Returns a function whose calls are passed to a hook.
 * @template {Function} T
 * @param {T} original
 * @param {Hook} hook
 * @returns {T}
 */
function wrap(original, hook) {
  return /** @type {T} */ (new Proxy(original, { apply: guard(hook) }));
}

/**
 * Like `wrap`, for `new`. The hook's original function constructs an instance.
 * @template {Function} T
 * @param {T} type
 * @param {Hook} hook
 * @returns {T}
 */
function wrapClass(type, hook) {
  const guarded = guard(hook);
  /** @type {T} */
  const wrapped = new Proxy(type, {
    construct(_, args, subclass) {
      const target = subclass === wrapped ? type : subclass;
      return guarded((/** @type {any[]} */ ...given) => Reflect.construct(type, given, target), undefined, args);
    },
  });
  return wrapped;
}

/**
 * Returns a function for Node to call, as with an event, that replaces none of the agent's.
 * @param {(...args: any[]) => unknown} listen
 * @returns {(...args: any[]) => void}
 */
function listener(listen) {
  return wrap(
    () => {},
    (_original, _receiver, args) => void listen(...args),
  );
}

/**
 * Passes each call of `owner[name]` to a hook.
 * @param {any} owner
 * @param {string | symbol} name
 * @param {Hook} hook
 */
function intercept(owner, name, hook) {
  Object.defineProperty(owner, name, { value: wrap(owner[name], hook), writable: true, configurable: true });
}

/**
 * Like `intercept`, for a hook that only looks at each call before it is made.
 * @param {any} owner
 * @param {string} name
 * @param {(args: any[], receiver: any) => unknown} look
 */
function observe(owner, name, look) {
  intercept(owner, name, (original, receiver, args) => {
    look(args, receiver);
    return Reflect.apply(original, receiver, args);
  });
}

/**
 * Passes each read of a property to a hook. A plain property can still be assigned, which ends that.
 * @param {any} owner
 * @param {string} name
 * @param {Hook} hook
 */
function interceptGetter(owner, name, hook) {
  const { get, value } = Object.getOwnPropertyDescriptor(owner, name) ?? {};
  const set = (/** @type {unknown} */ value) => Object.defineProperty(owner, name, { value, writable: true });
  Object.defineProperty(owner, name, get ? { get: wrap(get, hook) } : { get: wrap(() => value, hook), set });
}

/**
 * Looks at each instance of a class as its constructor first assigns a property.
 * @param {object} prototype
 * @param {string} name
 * @param {(instance: any, value: any) => unknown} look
 */
function observeAssignment(prototype, name, look) {
  const notify = listener(look);
  Object.defineProperty(prototype, name, {
    configurable: true,
    set(value) {
      Object.defineProperty(this, name, { value, writable: true, enumerable: true, configurable: true });
      notify(this, value);
    },
  });
}

/**
 * Passes a stage of the loading of each module to a hook. The arguments are its specifier or URL, and its context.
 * @param {"resolve" | "load"} stage
 * @param {Hook} hook
 */
function interceptLoader(stage, hook) {
  const guarded = guard(hook);
  registerHooks({
    [stage]: (/** @type {any[]} */ ...[name, context, next]) => guarded(next, undefined, [name, context]),
  });
}

module.exports = { intercept, interceptGetter, interceptLoader, listener, observe, observeAssignment, wrap, wrapClass };
