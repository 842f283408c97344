"use strict";
/** The end of the process, and the exception that caused it. */

const channel = require("../channel.js");
const { listener } = require("../intercept.js");
const values = require("../values.js");

function install() {
  /** @type {{ error?: unknown }} */
  let crash = {};
  const noteCrash = (/** @type {unknown} */ error) => {
    if (!process.listenerCount("uncaughtException")) crash = { error: values.encodeError(error) };
  };
  const reportExit = () => channel.send({ type: "exit", ...crash });
  process.on("uncaughtExceptionMonitor", listener(noteCrash)).on("exit", listener(reportExit));
}

module.exports = { install };
