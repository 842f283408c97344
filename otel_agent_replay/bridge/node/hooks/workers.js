"use strict";
/** Worker threads and the workers of `cluster`. No hook runs in them, so a run that starts one must not pass. */

const threads = require("node:worker_threads");
const callers = require("../callers.js");
const { intercept } = require("../intercept.js");
const unhooked = require("../network/unhooked.js");
const scopes = require("../scope.js");

function install() {
  const { Worker } = threads;
  /** @type {typeof Worker} */
  const HookedWorker = new Proxy(Worker, {
    construct: function hook(_, args, subclass) {
      // Loggers and loaders have threads of their own.
      if (["own", "library"].includes(callers.caller(hook).code)) report("a worker thread");
      return Reflect.construct(Worker, args, subclass === HookedWorker ? Worker : subclass);
    },
  });
  Reflect.set(threads, "Worker", HookedWorker);

  // A worker of someone else's cluster must find its variable still set when it loads the module.
  if ("NODE_UNIQUE_ID" in process.env) return;
  intercept(require("node:cluster"), "fork", (fork, receiver, args) => {
    report("a cluster's worker");
    return scopes.muted(() => Reflect.apply(fork, receiver, args));
  });
}

/** @param {string} name */
function report(name) {
  const refusal = scopes.current() && unhooked.report(name);
  if (refusal) throw refusal;
}

module.exports = { install };
