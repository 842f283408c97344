"use strict";
/** Undoes all that leads to the bridge and the proxy. `handover.leave_bridge` does the same for Python. */

const fs = require("node:fs");
const settings = require("./settings.js");

const PRELOAD_OPTION = `--require ${JSON.stringify(require.resolve("./preload.js"))}`;
const { pid } = process;
const spool = process.env.OTR_SPOOL;

/** The commands that the agent starts are steps of its run, and must not join the recording themselves. */
function restoreEnvironment() {
  const variables = process.env;
  for (const [name, [ours, users]] of Object.entries({ ...settings.restore, ...settings.restore_in_node })) {
    const value = variables[name];
    if (users === null && value === ours) delete variables[name];
    else if (value !== undefined) variables[name] = value.replace(ours, () => users ?? "");
  }
  delete variables.OTR_BRIDGE;
  delete variables.OTR_SPOOL;
  if (!settings.proxy) return;
  // A wrapper may have copied a stand-in's address.
  for (const [standIn, real] of Object.entries(settings.proxy.addresses)) {
    for (const [name, value] of Object.entries(variables)) {
      if (value?.includes(standIn)) variables[name] = value.replaceAll(standIn, real);
    }
    process.argv = process.argv.map((word) => word.replaceAll(standIn, real));
  }
  if (process.argv.length > 1 && !fs.existsSync(settings.proxy.marker)) restoreStdout(settings.proxy.stdout);
}

/**
 * Where stdout and stderr share a terminal or a pipe, the relay could change their order.
 * @param {number[][]} expected The device and inode of the relay, and of the real stdout.
 */
function restoreStdout(expected) {
  const reopen = () => fs.openSync("/dev/fd/2", fs.constants.O_WRONLY | fs.constants.O_NOCTTY);
  try {
    const files = [1, 2].map((descriptor) => fs.fstatSync(descriptor));
    // A regular file that is opened again has a position of its own.
    if (files[1].isFile() || String(files.map(({ dev, ino }) => [dev, ino])) !== String(expected)) return;
    fs.closeSync(reopen());
  } catch {
    return;
  }
  fs.closeSync(1);
  reopen(); // Node has no dup2, and this takes the lowest free descriptor.
}

/**
 * Returns the environment of a Node process that is to join the recording after all.
 * @param {Record<string, string | undefined>} passed What the agent gives it, and what it gets back.
 * @param {string[]} setByLauncher
 * @returns {Record<string, string | undefined>}
 */
function rejoiningEnvironment(passed, setByLauncher) {
  const options = `${PRELOAD_OPTION} ${passed.NODE_OPTIONS ?? ""}`.trim();
  const restore = { NODE_OPTIONS: [options, passed.NODE_OPTIONS ?? null] };
  const launchers = [...(settings.launchers ?? []), pid];
  const next = {
    ...settings,
    restore,
    restore_in_node: {},
    proxy: undefined,
    launchers,
    set_by_launcher: setByLauncher,
  };
  return { ...passed, NODE_OPTIONS: options, OTR_BRIDGE: JSON.stringify(next), ...(spool && { OTR_SPOOL: spool }) };
}

module.exports = { rejoiningEnvironment, restoreEnvironment };
