"use strict";
/** Keeps a fault in a hook from reaching the agent. */

const channel = require("./channel.js");

/**
 * Returns the result of a hook's own work, or undefined if that fails. The run then cannot pass.
 * @template T
 * @param {() => T} work
 */
function tolerating(work) {
  try {
    return work();
  } catch (error) {
    channel.send({ type: "fault", text: String(error) });
    return undefined;
  }
}

module.exports = { tolerating };
