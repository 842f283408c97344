"use strict";
/**
 * Intercepts the native functions beneath `fs`.
 *
 * Every form of an operation ends in one of these: synchronous, with a callback or a promise, a handle or a stream.
 */

const channel = require("../channel.js");
const { intercept, wrap } = require("../intercept.js");
const { nativeBinding } = require("../native.js");
const { withRealPid } = require("../pids.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const authors = require("./authors.js");

/**
 * @typedef {object} Use Who is using which file.
 * @property {string} path Absolute.
 * @property {import("./authors.js").Author} author
 * @property {string} inside As in a scope.
 */

/**
 * @typedef {object} Operation
 * @property {Use} use
 * @property {any[]} [args] In place of the caller's.
 * @property {() => any} [answer] Returns or throws the result, in place of the native function.
 * @property {(error: any, value: any) => void} [done] Called just before the caller gets the result.
 */

const binding = nativeBinding("fs");
const originals = { ...binding };
const { nextTick } = process;
/**
 * The sites of the asynchronous operations in progress.
 * @type {Set<string>}
 */
const pending = new Set();
/** @type {any[]} */
let describedArguments = [];

/**
 * @param {string} name
 * @param {(args: any[]) => Operation | undefined} describe
 */
function interceptNative(name, describe) {
  if (!originals[name]) return; // Versions of Node differ in their shortcuts.
  intercept(binding, name, (original, _, args) => {
    if (settings.is_replay && typeof args[0] === "string") args[0] = withRealPid(args[0]);
    const outer = describedArguments;
    describedArguments = args;
    let operation;
    try {
      operation = channel.isConnected() ? describe(args) : undefined;
    } finally {
      describedArguments = outer;
    }
    return operation ? run(name, operation, args, original) : original(...args);
  });
}

/** Returns whether the operation that is being described takes a callback or returns a promise. */
function isAsynchronous() {
  return describedArguments.some((each) => each === binding.kUsePromises || each instanceof binding.FSReqCallback);
}

/**
 * Carries out an operation in the form that its arguments ask for.
 * @param {string} name
 * @param {Operation} operation
 * @param {any[]} args
 * @param {Function} original
 */
function run(name, operation, args, original) {
  const perform = operation.answer ?? (() => original(...(operation.args ?? args)));
  const request = args.find((argument) => argument instanceof binding.FSReqCallback);
  if (request) return withCallback(name, operation, request, perform);
  if (args.includes(binding.kUsePromises)) return withPromise(name, operation, perform);
  let value;
  try {
    value = perform();
  } catch (error) {
    operation.done?.(error, undefined);
    throw error;
  }
  operation.done?.(null, value);
  return value;
}

/**
 * @param {string} name
 * @param {Operation} operation
 * @param {{ oncomplete: Function }} request
 * @param {() => any} perform
 */
function withCallback(name, operation, request, perform) {
  const inTurn = takeSlot(name, operation.use);
  const complete = wrap(request.oncomplete, (callback, _, result) =>
    inTurn(() => {
      operation.done?.(result[0], result[1]);
      authors.continuing(operation.use.author, () => callback.apply(request, result));
    }),
  ).bind(request);
  request.oncomplete = complete;
  if (!operation.answer) return perform();
  let value;
  try {
    value = perform();
  } catch (error) {
    return complete(error);
  }
  return complete(...(value === undefined ? [null] : [null, value]));
}

/**
 * @param {string} name
 * @param {Operation} operation
 * @param {() => any} perform
 */
function withPromise(name, operation, perform) {
  const result = operation.answer ? new Promise((resolve) => resolve(perform())) : perform();
  const inTurn = takeSlot(name, operation.use);
  return new Promise((resolve, reject) => {
    const complete = (/** @type {any} */ error, /** @type {any} */ value) =>
      inTurn(() => {
        channel.guarded(() => operation.done?.(error, value));
        if (error) reject(error);
        else resolve(value);
      });
    result.then((/** @type {any} */ value) => complete(null, value), complete);
  });
}

/**
 * Returns the function that ends an asynchronous operation. A replay delays that until the turn that it had.
 * @param {string} operation
 * @param {Use} use
 * @returns {(deliver: () => void) => void}
 */
function takeSlot(operation, { path, author, inside }) {
  if (author === null || !scopes.current()) return (deliver) => (settings.is_replay ? nextTick(deliver) : deliver());
  // It tells equal operations apart, which may end in any order.
  let slot = 0;
  while (pending.has(`${slot} ${inside} ${operation} ${path}`)) slot++;
  const site = `${slot} ${inside} ${operation} ${path}`;
  pending.add(site);
  const message = { type: "file_done", operation, path, slot, inside };
  return (deliver) => {
    const end = () => (pending.delete(site), deliver());
    if (settings.is_replay) return void channel.ask(message).then(() => nextTick(end));
    channel.queue(message);
    end();
  };
}

module.exports = { binding, interceptNative, isAsynchronous, originals, run, withPromise };
