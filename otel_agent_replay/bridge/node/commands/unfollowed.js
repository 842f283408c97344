"use strict";
/** Has the Node processes and workers that do not join a recording load `watcher.js`. */

const path = require("node:path");
const { setEnvironmentData } = require("node:worker_threads");
const scopes = require("../scope.js");
const settings = require("../settings.js");

const WATCHER = require.resolve("../watcher.js");
const VARIABLE = "OTR_WATCH";
const FILE = path.join(path.dirname(settings.socket), "unfollowed");

/**
 * Returns the variables to add to a child's. Any command gets them, since a shell or a script may start Node.
 * @param {Record<string, string | undefined>} passed
 * @param {string} inside
 */
function variables(passed, inside) {
  const options = scopes.muted(() => `--require ${JSON.stringify(WATCHER)} ${passed.NODE_OPTIONS ?? ""}`.trim());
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

module.exports = { startWorker, variables };
