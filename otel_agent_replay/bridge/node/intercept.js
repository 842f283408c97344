"use strict";
/** Replaces a function, and keeps its name, its length and its other properties. */

/** @typedef {(original: Function, receiver: any, args: any[]) => any} Hook */

/**
 * Passes each call of `owner[name]` to a hook.
 * @param {any} owner
 * @param {string} name
 * @param {Hook} hook
 */
function intercept(owner, name, hook) {
  Object.defineProperty(owner, name, {
    value: new Proxy(owner[name], { apply: hook }),
    writable: true,
    configurable: true,
  });
}

module.exports = { intercept };
