"use strict";
/** Facts that agents put into prompts. Libraries get the real ones, as they act on them. */

const os = require("node:os");
const channel = require("../channel.js");
const { intercept } = require("../intercept.js");
const reads = require("../reads.js");
const settings = require("../settings.js");

const OS_FUNCTIONS = `
  arch availableParallelism cpus freemem hostname loadavg machine platform release totalmem type uptime userInfo version
`;
const PROCESS_FIELDS = ["arch", "pid", "platform", "version"];
const realPid = process.pid;
/** The pids that the agent has been told are its own. */
const ownPids = new Set();

function install() {
  channel.queue({ type: "machine" });
  for (const name of OS_FUNCTIONS.trim().split(/\s+/)) hookFunction(name);
  for (const name of PROCESS_FIELDS) hookField(name);
  if (!settings.is_replay) return;
  // The recorded pid is now another process's.
  intercept(process, "kill", (original, receiver, [pid, ...rest]) =>
    original.call(receiver, ownPids.has(Math.abs(pid)) ? Math.sign(pid) * realPid : pid, ...rest),
  );
}

/** @param {string} name */
function hookFunction(name) {
  intercept(os, name, function hook(original, receiver, args) {
    const place = args[0]?.encoding === "buffer" ? null : reads.locate(hook, { fromLibraries: false });
    let live;
    try {
      live = Reflect.apply(original, receiver, args);
    } catch (error) {
      // The user of a replay, as in a container, may have no account.
      const recorded = reads.read(`os.${name}`, place, null);
      if (recorded === null) throw error;
      return recorded;
    }
    return reads.read(`os.${name}`, place, live) ?? live;
  });
}

/** @param {string} name */
function hookField(name) {
  const live = Reflect.get(process, name);
  Object.defineProperty(process, name, {
    get: function hook() {
      const value = reads.read(`process.${name}`, reads.locate(hook, { fromLibraries: false }), live);
      if (name === "pid") ownPids.add(value);
      return value;
    },
    set(value) {
      Object.defineProperty(process, name, { value, writable: true });
    },
  });
}

module.exports = { install };
