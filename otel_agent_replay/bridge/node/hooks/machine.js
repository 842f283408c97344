"use strict";
/** Facts that agents put into prompts. Libraries get the real ones, as they act on them, except for pids. */

const os = require("node:os");
const callers = require("../callers.js");
const channel = require("../channel.js");
const { intercept, interceptGetter } = require("../intercept.js");
const { realPid, realPids } = require("../pids.js");
const reads = require("../reads.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

const OS_FUNCTIONS = `
  arch availableParallelism cpus freemem hostname loadavg machine platform release totalmem type uptime userInfo version
`;

function install() {
  channel.queue({ type: "machine" });
  for (const name of OS_FUNCTIONS.trim().split(/\s+/)) hookFunction(name);
  for (const name of ["arch", "platform", "version"]) hookFact(name);
  for (const name of ["pid", "ppid"]) hookPid(name);
  if (!settings.is_replay) return;
  intercept(process, "kill", (original, receiver, [pid, ...rest]) => original.call(receiver, realPid(pid), ...rest));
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
function hookFact(name) {
  interceptGetter(process, name, function hook(original) {
    return reads.read(`process.${name}`, reads.locate(hook, { fromLibraries: false }), original());
  });
}

/**
 * Libraries put pids into commands and into the names of files, and compare them with those that they find there.
 * @param {string} name
 */
function hookPid(name) {
  const first = Reflect.get(process, name);
  const recorded = reads.readOnce(`process.${name}`, first);
  realPids.set(recorded, first);
  if (!settings.is_replay) return;
  interceptGetter(process, name, function hook() {
    return scopes.current() && ["own", "library"].includes(callers.caller(hook).code) ? recorded : first;
  });
}

module.exports = { install };
