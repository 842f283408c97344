"use strict";
/** What the steps of tools and of agents share: each has a body, which is the agent's own work. */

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
 * @param {() => Message} describe Returns its `kind`, `name`, `input`, and any other fields of an `open` message.
 */
function begin(describe) {
  return calls.begin(() => {
    const description = tryInspect(describe);
    return description && { ...description, type: "body", input: values.encode(description.input) };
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
 * Reports how a phase of a body ended. A replay then waits for the turn of the recorded outcome.
 * @param {Call} call
 * @param {import("../calls.js").Phase} phase
 * @param {Message} outcome
 */
function settle(call, phase, outcome) {
  return settings.is_replay ? call.recorded(phase, outcome) : call.report(phase, outcome);
}

/**
 * Makes a step of a synchronous call to the framework. It runs in a replay, and so does a tool that makes it.
 * @template T
 * @param {() => Message} describe
 * @param {() => T} perform
 */
function rerun(describe, perform) {
  const call = begin(() => ({ ...describe(), rerun: true }));
  if (!call) return perform();
  if (!call.performs) return calls.unwrap(call.recordedSync("finish"));
  try {
    const result = perform();
    call.report("finish", { value: values.encode(result) });
    return result;
  } catch (error) {
    call.report("finish", { error: values.encodeError(error) });
    throw error;
  }
}

module.exports = { begin, bodyOf, rerun, settle, tryInspect };
