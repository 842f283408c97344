"use strict";
/** Has the Node processes and workers that do not join a recording load `watcher.js`. */

const path = require("node:path");
const { setEnvironmentData } = require("node:worker_threads");
const settings = require("../settings.js");

const WATCHER = require.resolve("../watcher.js");
const VARIABLE = "OTR_WATCH";
const FILE = path.join(path.dirname(settings.socket), "unfollowed");
// Node would fail to start in such a command, as it could not read the watcher.
const CONFINED = /--(experimental-)?permission\b|\b(bwrap|chroot|firejail|nsjail|sandbox-exec|unshare)\b/;
const REPLACES_OPTIONS = /NODE_OPTIONS=(?!.*\$\{?NODE_OPTIONS)/;

/**
 * Returns whether a command's Node processes will load the watcher.
 * @param {string[]} words
 * @param {Record<string, string | undefined>} passed
 */
function canWatch(words, passed) {
  const line = words.join(" ");
  return !CONFINED.test(`${line} ${passed.NODE_OPTIONS}`) && !REPLACES_OPTIONS.test(line);
}

/**
 * Returns the variables to add to a child's. Any command gets them, since a shell or a script may start Node.
 * @param {Record<string, string | undefined>} passed
 * @param {string} inside
 */
function variables(passed, inside) {
  const options = `--require ${JSON.stringify(WATCHER)} ${passed.NODE_OPTIONS ?? ""}`.trim();
  return { NODE_OPTIONS: options, [VARIABLE]: JSON.stringify([FILE, inside]) };
}

/**
 * A worker loads the preload, and through that the watcher, unless it is given options or variables of its own.
 * @param {import("node:worker_threads").WorkerOptions | undefined} options
 * @param {string} inside
 * @param {(options: unknown) => unknown} start
 */
function startWorker(options, inside, start) {
  const { env, execArgv } = options ?? {};
  setEnvironmentData(VARIABLE, JSON.stringify([FILE, inside]));
  try {
    if (Array.isArray(execArgv)) return start({ ...options, execArgv: [...execArgv, "--require", WATCHER] });
    if (!env || typeof env !== "object") return start(options);
    return start({ ...options, env: { ...env, ...variables(env, inside) } });
  } finally {
    setEnvironmentData(VARIABLE, /** @type {any} */ (undefined));
  }
}

module.exports = { canWatch, startWorker, variables };
