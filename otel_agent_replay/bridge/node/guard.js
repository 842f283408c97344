"use strict";
/**
 * Keeps a hook's faults from the agent.
 *
 * In a recording, the agent gets the outcome of the original function, which runs exactly once, and the run cannot
 * pass. A replay ends instead.
 */

const { isPromise } = require("node:util").types;
const channel = require("./channel.js");

/** @typedef {(original: Function, receiver: any, args: any[]) => any} Hook */

/** @type {WeakSet<object>} */
const agentErrors = new WeakSet();

/**
 * Marks an error as no fault, so that a hook may throw it. What an original function throws is marked already.
 * @template T
 * @param {T} error
 */
function forAgent(error) {
  if (Object(error) === error) agentErrors.add(Object(error));
  return error;
}

/** @param {unknown} error */
function isFault(error) {
  return Object(error) === error && !agentErrors.has(Object(error));
}

/** One call of a hooked function. */
class Attempt {
  /** @type {{ value?: any, error?: unknown } | undefined} That of the original function. */
  outcome;
  #hasFailed = false;

  /** @param {Function} original */
  constructor(original) {
    const attempt = this;
    /** @this {unknown} @param {any[]} args */
    this.original = function (...args) {
      if (attempt.#hasFailed) return attempt.outcome?.value; // The hook had put this call off.
      try {
        return (attempt.outcome = { value: Reflect.apply(original, this, args) }).value;
      } catch (error) {
        attempt.outcome = { error };
        throw forAgent(error);
      }
    };
  }

  /**
   * Returns or throws what the agent is to get after the hook has thrown.
   * @param {unknown} error
   * @param {unknown} receiver
   * @param {any[]} args
   */
  recover(error, receiver, args) {
    if (!isFault(error)) throw error;
    channel.reportFault(error); // In a replay, this does not return.
    try {
      if (!this.outcome) return Reflect.apply(this.original, receiver, args);
    } finally {
      this.#hasFailed = true;
    }
    if ("error" in this.outcome) throw this.outcome.error;
    return this.outcome.value;
  }
}

/**
 * @param {Hook} hook
 * @returns {Hook}
 */
function guard(hook) {
  return (original, receiver, args) => {
    if (channel.isInUse()) return Reflect.apply(original, receiver, args);
    const attempt = new Attempt(original);
    let result;
    try {
      result = hook(attempt.original, receiver, args);
    } catch (error) {
      return attempt.recover(error, receiver, args);
    }
    if (typeof result !== "object" || result === attempt.outcome?.value || !isPromise(result)) return result;
    return result.catch(async (error) => {
      if (isFault(error) && isPromise(attempt.outcome?.value)) await attempt.outcome.value.catch(forAgent);
      return attempt.recover(error, receiver, args);
    });
  };
}

module.exports = { forAgent, guard };
