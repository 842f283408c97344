"use strict";
/** The wall clock and the monotonic clocks. */

const { intercept, interceptGetter, wrap, wrapClass } = require("../intercept.js");
const reads = require("../reads.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

const RealDate = Date;
const realNow = Date.now;
const NANOSECONDS = 1_000_000_000n;
// How far the recording's time is from today's. It answers the reads that were not recorded, so that nothing expires.
let offsetMs = settings.started_at ? Math.round(settings.started_at * 1000) - realNow() : 0;

function install() {
  hookDate();
  hookFormats();
  if (["own", "all"].includes(settings.stopwatches)) hookStopwatches();
}

/** @param {Function} hook */
function now(hook) {
  const real = realNow();
  if (!scopes.current()) return real;
  const reading = reads.read("Date.now", reads.locate(hook), real + offsetMs);
  // A recorded reading includes the waits that a replay skips.
  offsetMs = Math.max(offsetMs, reading - real);
  return reading;
}

/** The global is a proxy, not a subclass, so that all dates have one prototype, also those that Node makes. */
function hookDate() {
  intercept(RealDate, "now", function hook() {
    return now(hook);
  });
  const ConstructedDate = wrapClass(RealDate, function hook(construct, _, args) {
    return args.length ? construct(...args) : construct(now(hook));
  });
  const HookedDate = wrap(ConstructedDate, function hook() {
    return new RealDate(now(hook)).toString();
  });
  globalThis.Date = RealDate.prototype.constructor = HookedDate;
}

/** Given no date, a formatter reads the clock itself. */
function hookFormats() {
  if (!globalThis.Intl) return;
  /** @type {import("../guard.js").Hook} */
  function withDate(original, receiver, [date]) {
    return original.call(receiver, date === undefined ? now(withDate) : date);
  }
  const prototype = Intl.DateTimeFormat.prototype;
  intercept(prototype, "formatToParts", withDate);
  /** @type {WeakMap<Function, Function>} */
  const hooked = new WeakMap();
  interceptGetter(prototype, "format", (original, formatter) => {
    const format = original.call(formatter);
    if (!hooked.has(format)) hooked.set(format, wrap(format, withDate));
    return hooked.get(format);
  });
}

/** A reading is stored as the time since the process started, so that it fits the live clock of a later replay. */
function hookStopwatches() {
  const options = { fromLibraries: settings.stopwatches === "all", byLine: true };
  for (const [owner, name, source] of [
    [Object.getPrototypeOf(performance), "now", "performance.now"],
    [process, "uptime", "process.uptime"],
  ]) {
    intercept(owner, name, function hook(original, receiver) {
      return reads.read(source, reads.locate(hook, options), original.call(receiver));
    });
  }

  interceptGetter(Object.getPrototypeOf(performance), "timeOrigin", function hook(original, receiver) {
    return reads.read("performance.timeOrigin", reads.locate(hook, options), original.call(receiver));
  });

  const realNanoseconds = process.hrtime.bigint;
  const origin = realNanoseconds();
  /** @param {Function} hook */
  const nanoseconds = (hook) =>
    origin + BigInt(reads.read("process.hrtime", reads.locate(hook, options), Number(realNanoseconds() - origin)));
  intercept(process.hrtime, "bigint", function hook() {
    return nanoseconds(hook);
  });
  intercept(process, "hrtime", function hook(original, receiver, [earlier]) {
    original.call(receiver, earlier); // It checks the argument.
    const total = nanoseconds(hook);
    const seconds = Number(total / NANOSECONDS) - (earlier?.[0] ?? 0);
    const rest = Number(total % NANOSECONDS) - (earlier?.[1] ?? 0);
    return rest < 0 ? [seconds - 1, rest + 1e9] : [seconds, rest];
  });
}

module.exports = { install };
