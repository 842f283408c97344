"use strict";
/**
 * A program that hands its work to a new process, as many do to give Node more memory.
 *
 * As a step, that process would be skipped, and a replay would pass without having run the agent. So it joins the run.
 */

const diagnostics = require("node:diagnostics_channel");
const { realpathSync, statSync } = require("node:fs");
const path = require("node:path");
const channel = require("../channel.js");
const { rejoiningEnvironment } = require("../restore.js");
const scopes = require("../scope.js");
const { setByAgent } = require("../hooks/environment.js");

/**
 * A process that is about to start.
 * @typedef {object} Launch
 * @property {string} file
 * @property {string[]} args With the program's name first.
 * @property {unknown} [cwd]
 * @property {{ type: string, fd?: number }[]} [stdio] Absent if it replaces this process.
 */

const NODE_NAMES = [process.execPath, process.argv0, "node"];
const givenArguments = process.argv.slice(2);
const nodeOptions = [...process.execArgv];
const program = realFile(process.argv[1] ?? "");
let hasMadeRequest = false;

function install() {
  for (const name of ["undici:request:create", "http.client.request.created"]) {
    diagnostics.subscribe(name, () => (hasMadeRequest = true));
  }
}

/**
 * Returns "" for what is no file.
 * @param {string} name
 */
function realFile(name) {
  try {
    return scopes.muted(() => (statSync(name).isFile() ? realpathSync(name) : ""));
  } catch {
    return "";
  }
}

/** @param {string} file */
function isInstalled(file) {
  return file.includes("/node_modules/");
}

/**
 * Returns whether a process gets this one's stdin and stdout, and runs a file of the same program.
 * @param {Launch} launch
 * @param {string[]} names Those of the files that it may run.
 */
function takesOver({ cwd, stdio }, names) {
  const isInherited = (/** @type {number} */ fd) => !stdio || stdio[fd].type === "inherit" || stdio[fd].fd === fd;
  if (!program || scopes.current()?.inside !== "" || ![0, 1].every(isInherited)) return false;
  return names.some((name) => {
    const file = realFile(scopes.muted(() => path.resolve(typeof cwd === "string" ? cwd : "", name)));
    if (!file || isInstalled(file) !== isInstalled(program)) return false;
    // Once an agent has asked a model, a script in its project may be the model's work.
    return file === program || isInstalled(file) || !hasMadeRequest;
  });
}

/** @param {Launch} launch */
function passesArguments({ args }) {
  return givenArguments.every((word) => args.includes(word));
}

/** @param {Launch} launch */
function isRelaunch(launch) {
  const added = launch.args.slice(1).filter((word) => !givenArguments.includes(word) && !nodeOptions.includes(word));
  return NODE_NAMES.includes(launch.file) && (!hasMadeRequest || passesArguments(launch)) && takesOver(launch, added);
}

/**
 * Tells the bridge of a relaunch, and returns the variables with which the new process joins the run.
 * @param {Record<string, string | undefined>} passed
 */
function announce(passed) {
  channel.send({ type: "relaunch" });
  return scopes.muted(() => {
    const changed = Object.keys({ ...process.env, ...passed }).filter((name) => passed[name] !== process.env[name]);
    return rejoiningEnvironment(passed, [...setByAgent, ...changed].map(String));
  });
}

module.exports = { announce, install, isRelaunch };
