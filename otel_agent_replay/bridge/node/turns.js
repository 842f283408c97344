"use strict";
/**
 * Events that are no call's answer, such as a timer that fires. Each has a turn in the recorded order.
 *
 * A replay skips the wait before an event. The agent had that wait to finish what it was doing, so the event is held
 * back until the agent is quiet.
 */

const channel = require("./channel.js");
const scopes = require("./scope.js");

/**
 * @typedef {object} Event
 * @property {string} inside As in a scope.
 * @property {string} name Unique in its scope.
 * @property {number} ms How long it was waited for.
 */

/** @typedef {{ rank: number, latest: number, happen: () => unknown }} Due */

// These end by themselves, and soon.
const WORK = /^(Immediate|FSReq.*|CloseReq|FileHandleCloseReq)$/;
// An agent that is never quiet gets an event after its real wait, or this long if that is longer.
const MIN_PATIENCE_MS = 1000;
const clock = performance.now.bind(performance);
/** @type {Due[]} */
const due = [];
let isDraining = false;

/**
 * Returns the next event of a kind. It has the same name in a replay, which asks for events in the same order.
 * @param {import("./scope.js").Scope} scope
 * @param {string} kind
 * @returns {Event}
 */
function next(scope, kind) {
  return { inside: scope.inside, name: `${kind}#${scopes.count(scope, kind)}`, ms: 0 };
}

/**
 * Reports that an event is about to reach the agent.
 * @param {Event} event
 */
function take(event) {
  channel.queue({ type: "take_turn", ...event });
}

/**
 * Calls `happen` when it is a recorded event's turn, which it must then take.
 * @param {Event} event
 * @param {() => unknown} happen
 * @param {() => void} [goLive] Called instead if a fork has left its recording by then.
 */
function schedule(event, happen, goLive) {
  scopes.muted(async () => {
    const reply = await channel.ask({ type: "await_turn", ...event });
    if (reply.is_live && goLive) return goLive();
    due.push({ rank: reply.rank, latest: clock() + Math.max(event.ms, MIN_PATIENCE_MS), happen });
    if (!isDraining) await drain();
  });
}

/**
 * Has an event happen in its recorded turn. Returns false if it has none.
 * @param {Event} event
 * @param {() => void} happen
 */
function replay(event, happen) {
  const { has_turn, is_live } = channel.askSync({ type: "has_turn", ...event });
  if (!has_turn || is_live) return false;
  schedule(event, () => {
    take(event);
    happen();
  });
  return true;
}

/** Several events are due at once in a tool's body that runs again, where the bridge keeps no order. */
async function drain() {
  isDraining = true;
  while (due.length) {
    while (!(await isQuiet()) && due.every((event) => clock() < event.latest));
    due.sort((first, second) => second.rank - first.rank);
    await due.pop()?.happen();
  }
  isDraining = false;
}

/** Returns whether the agent asked the bridge nothing between two round trips, and has no work pending. */
async function isQuiet() {
  const first = await channel.ask({ type: "settle" });
  const second = await channel.ask({ type: "settle" });
  return second.to === first.to + 1 && !process.getActiveResourcesInfo().some((type) => WORK.test(type));
}

module.exports = { next, replay, schedule, take };
