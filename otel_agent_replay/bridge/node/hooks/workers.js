"use strict";
/** Worker threads and the workers of `cluster`. No hook runs in them, so a replay refuses to start one. */

const threads = require("node:worker_threads");
const callers = require("../callers.js");
const unfollowed = require("../commands/unfollowed.js");
const { intercept, wrapClass } = require("../intercept.js");
const unhooked = require("../network/unhooked.js");
const scopes = require("../scope.js");

function install() {
  const HookedWorker = wrapClass(threads.Worker, function hook(construct, _, args) {
    const scope = scopes.current();
    // Loggers and loaders have threads of their own.
    if (!scope || !["own", "library"].includes(callers.caller(hook).code)) return construct(...args);
    unhooked.refuse("a worker thread");
    return unfollowed.startWorker(args[1], scope.inside, (options) => construct(args[0], options));
  });
  Reflect.set(threads, "Worker", HookedWorker);

  // A worker of someone else's cluster must find its variable still set when it loads the module.
  if ("NODE_UNIQUE_ID" in process.env) return;
  intercept(require("node:cluster"), "fork", (fork, receiver, [given]) => {
    const scope = scopes.current();
    if (!scope) return fork.call(receiver, given);
    unhooked.refuse("a cluster's worker");
    return scopes.muted(() =>
      fork.call(receiver, { ...given, ...unfollowed.variables({ ...process.env, ...given }, scope.inside) }),
    );
  });
}

module.exports = { install };
