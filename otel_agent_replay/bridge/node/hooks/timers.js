"use strict";
/** The functions that start a timer. */

const { on, addAbortListener, EventEmitter } = require("node:events");
const timers = require("node:timers");
const promises = require("node:timers/promises");
const { forAgent } = require("../guard.js");
const { intercept } = require("../intercept.js");
const reads = require("../reads.js");
const { TIMEOUT_PROTOTYPE, Timer } = require("../timer.js");

/** @typedef {import("../reads.js").Place} Place */

const { clearTimeout, setInterval, setTimeout } = timers;
const realSleep = promises.setTimeout;
/** @type {WeakMap<object, InstanceType<typeof Timer>>} */
const timersByHandle = new WeakMap();

function install() {
  for (const name of /** @type {const} */ (["setTimeout", "setInterval"])) {
    intercept(timers, name, function hook(original, receiver, args) {
      const [callback, ...rest] = args;
      const place = typeof callback === "function" && reads.locate(hook);
      return place ? start(place, original, callback, ...rest) : Reflect.apply(original, receiver, args);
    });
    Reflect.set(globalThis, name, timers[name]);
  }
  intercept(TIMEOUT_PROTOTYPE, "refresh", (original, handle) => {
    original.call(handle);
    timersByHandle.get(handle)?.refreshed();
    return handle;
  });
  hookPromised(promises, "setTimeout", 2, sleep);
  hookPromised(promises, "setInterval", 2, ticks);
  hookPromised(Object.getPrototypeOf(promises.scheduler), "wait", 1, (place, ms, options) =>
    sleep(place, ms, undefined, options),
  );
  intercept(AbortSignal, "timeout", function hook(original, receiver, [ms]) {
    const place = Number.isInteger(ms) && ms >= 0 && ms < 2 ** 31 && reads.locate(hook);
    if (!place) return original.call(receiver, ms);
    const controller = new AbortController();
    const abort = () => controller.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError"));
    start(place, setTimeout, abort, ms).unref();
    return controller.signal;
  });
}

/**
 * @param {Place} place
 * @param {Function} original `setTimeout` or `setInterval`.
 * @param {Function} callback
 * @param {any[]} rest
 */
function start(place, original, callback, ...rest) {
  const timer = new Timer(place, (onExpiry) => original(onExpiry, ...rest), callback);
  timersByHandle.set(timer.handle, timer);
  return timer.handle;
}

/**
 * Replaces a function of `timers/promises`, whose own timer cannot be reached. The original rejects bad arguments.
 * @param {any} owner
 * @param {string} name
 * @param {number} optionsPosition
 * @param {(place: Place, ...args: any[]) => unknown} replacement
 */
function hookPromised(owner, name, optionsPosition, replacement) {
  intercept(owner, name, function hook(original, receiver, args) {
    const { 0: ms = 1, [optionsPosition]: options = {} } = args;
    const isValid =
      typeof ms === "number" &&
      options?.constructor === Object &&
      typeof (options.ref ?? true) === "boolean" &&
      (options.signal === undefined || (options.signal instanceof AbortSignal && !options.signal.aborted));
    const place = isValid && reads.locate(hook);
    return place ? replacement(place, ...args) : Reflect.apply(original, receiver, args);
  });
}

/**
 * @param {Place} place
 * @param {number} [ms]
 * @param {unknown} [value]
 * @param {import("node:timers").TimerOptions} [options]
 */
function sleep(place, ms, value, { signal, ref = true } = {}) {
  return new Promise((resolve, reject) => {
    const handle = start(place, setTimeout, finish, ms);
    const listener = signal && addAbortListener(signal, abort);
    if (!ref) handle.unref();

    function finish() {
      listener?.[Symbol.dispose]();
      resolve(value);
    }
    function abort() {
      clearTimeout(handle);
      realSleep(ms, value, { signal }).catch((error) => reject(forAgent(error))); // For Node's own AbortError.
    }
  });
}

/**
 * @param {Place} place
 * @param {number} [ms]
 * @param {unknown} [value]
 * @param {import("node:timers").TimerOptions} [options]
 */
async function* ticks(place, ms, value, { signal, ref = true } = {}) {
  const emitter = new EventEmitter();
  const events = on(emitter, "tick", { signal });
  const handle = start(place, setInterval, () => emitter.emit("tick", value), ms);
  const listener = signal && addAbortListener(signal, () => clearTimeout(handle));
  if (!ref) handle.unref();
  try {
    for await (const [tick] of events) yield tick;
  } finally {
    listener?.[Symbol.dispose]();
    clearTimeout(handle);
  }
}

module.exports = { install };
