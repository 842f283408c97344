"use strict";
/** What the steps of tools and of agents share: each has a body, which is the agent's own work. */

const { setImmediate } = require("node:timers/promises");
const calls = require("../calls.js");
const channel = require("../channel.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const values = require("../values.js");

/** @typedef {import("../channel.js").Message} Message */
/** @typedef {import("../calls.js").Call} Call */

/**
 * Returns what `inspect` finds in a framework's objects, or warns and returns null. It must never fail the agent.
 * @template T
 * @param {() => T} inspect
 */
function tryInspect(inspect) {
  try {
    return scopes.muted(inspect);
  } catch (error) {
    channel.send({ type: "warn", text: `a framework's hook does not fit this call, so it is left out: ${error}` });
    return null;
  }
}

/**
 * Begins a step, or returns null if the hook should call straight through.
 * @param {() => Message} describe Returns its `kind`, `name`, `input`, and any other fields of a `body` message.
 */
function begin(describe) {
  return calls.begin(() => {
    const description = tryInspect(describe);
    return description && { ...description, type: "body", input: encode(description.input) };
  });
}

/**
 * Returns a function that runs an action as part of a step's body.
 * @param {Call} call
 * @param {string} [tool]
 * @returns {<T>(action: () => T) => T}
 */
function bodyOf(call, tool) {
  const scope = { ...call.scope, inside: call.id, tool };
  return (action) => scopes.using(scope, action);
}

/**
 * Reports how a phase of a body ended, and waits for its turn.
 *
 * In a replay each outcome has a turn of the event loop to itself. So it must in a recording, or what two tools'
 * results set off would be interleaved there.
 * @param {Call} call
 * @param {import("../calls.js").Phase} phase
 * @param {Message} outcome
 */
async function settle(call, phase, outcome) {
  if (settings.is_replay) await call.recorded(phase, outcome);
  else await setImmediate().then(() => call.report(phase, outcome));
}

/** @param {unknown} value */
function encode(value) {
  return channel.guarded(() => values.encode(value));
}

/**
 * Encodes what a body threw. An interrupt loses its details, which hold the ids that LangGraph draws.
 * @param {any} thrown
 */
function failure(thrown) {
  const error = channel.guarded(() => values.encodeError(thrown));
  return { error: error?.fields?.interrupts ? { ...error, value: ["interrupted"], fields: undefined } : error };
}

/**
 * Records or replays a synchronous call.
 * @template T
 * @param {Call | null} call
 * @param {() => T} perform
 * @returns {T}
 */
function finishSync(call, perform) {
  if (!call) return perform();
  if (!call.performs) return calls.unwrap(call.recordedSync("finish"));
  try {
    const result = perform();
    call.report("finish", { value: encode(result) });
    return result;
  } catch (error) {
    call.report("finish", failure(error));
    throw error;
  }
}

module.exports = { begin, bodyOf, encode, failure, finishSync, settle, tryInspect };
