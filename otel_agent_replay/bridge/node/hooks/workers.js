"use strict";
/** Worker threads and the workers of `cluster`. No hook runs in them, so a replay refuses to start one. */

const threads = require("node:worker_threads");
const callers = require("../callers.js");
const { intercept, wrapClass } = require("../intercept.js");
const unhooked = require("../network/unhooked.js");
const scopes = require("../scope.js");

function install() {
  const HookedWorker = wrapClass(threads.Worker, function hook(construct, _, args) {
    // Loggers and loaders have threads of their own.
    if (scopes.current() && ["own", "library"].includes(callers.caller(hook).code)) unhooked.refuse("a worker thread");
    return construct(...args);
  });
  Reflect.set(threads, "Worker", HookedWorker);

  // A worker of someone else's cluster must find its variable still set when it loads the module.
  if ("NODE_UNIQUE_ID" in process.env) return;
  intercept(require("node:cluster"), "fork", (fork, receiver, [given]) => {
    if (scopes.current()) unhooked.refuse("a cluster's worker");
    return scopes.muted(() => fork.call(receiver, given));
  });
}

module.exports = { install };
