"use strict";
/** The end of the process, and the exception that caused it. */

const channel = require("../channel.js");
const values = require("../values.js");

function install() {
  /** @type {{ error?: unknown }} */
  let crash = {};
  process.on("uncaughtExceptionMonitor", (error) => {
    if (!process.listenerCount("uncaughtException"))
      crash = { error: channel.guarded(() => values.encodeError(error)) };
  });
  process.on("exit", () => channel.send({ type: "exit", ...crash }));
}

module.exports = { install };
