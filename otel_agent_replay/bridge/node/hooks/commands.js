"use strict";
/** Commands. Every function of `child_process` ends in one of the two that are hooked here. */

const timers = require("node:timers");
const { environmentOf, scopeOfStart, setVariables, signallers } = require("../commands/command.js");
const relaunch = require("../commands/relaunch.js");
const waited = require("../commands/waited.js");
const { intercept } = require("../intercept.js");
const { nativeBinding } = require("../native.js");
const unhooked = require("../network/unhooked.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

const child = settings.is_replay ? require("../commands/replayed.js") : require("../commands/recorded.js");

const { ChildProcess } = loadWithHookedTimers();

/** The module keeps the `setTimeout` that it finds. With the hooked one, a replay does not wait out a `timeout`. */
function loadWithHookedTimers() {
  const { setTimeout } = timers;
  Reflect.set(timers, "setTimeout", (/** @type {any[]} */ ...args) => {
    return Reflect.apply(Reflect.get(timers, "setTimeout"), timers, args);
  });
  try {
    return require("node:child_process");
  } finally {
    Reflect.set(timers, "setTimeout", setTimeout);
  }
}

function install() {
  relaunch.install();
  intercept(ChildProcess.prototype, "spawn", (original, receiver, [options]) => {
    const [scope, spawn] = [scopeOfStart(), () => original.call(receiver, options)];
    return scope && !joinsRun(options) ? child.start(receiver, scope.inside, spawn) : spawn();
  });
  intercept(nativeBinding("spawn_sync"), "spawn", (original, receiver, [options]) => {
    const [scope, spawn] = [scopeOfStart(), () => original.call(receiver, options)];
    if (!scope || joinsRun(options)) return spawn();
    return settings.is_replay ? waited.replay(options, scope.inside) : waited.record(options, scope.inside, spawn);
  });
  if ("execve" in process) intercept(process, "execve", replaceProcess);
  // `process.kill` calls this. A negative pid stands for the child's group.
  intercept(process, "_kill", (original, receiver, [pid, signal]) => {
    const perform = () => Reflect.apply(original, receiver, [pid, signal]);
    return signallers.get(Math.abs(pid))?.(signal, perform) ?? perform();
  });
}

/**
 * Returns whether a child is a relaunch and, if so, edits its variables.
 * @param {any} options
 */
function joinsRun(options) {
  if (!relaunch.isRelaunch({ ...options, stdio: streamsOf(options.stdio) })) return false;
  setVariables(options, relaunch.announce(environmentOf(options)));
  return true;
}

/**
 * `ChildProcess` gets `stdio` as its caller wrote it, and the native layer gets objects.
 * @param {any} stdio
 */
function streamsOf(stdio = "pipe") {
  return [0, 1].map((descriptor) => {
    const stream = (typeof stdio === "string" ? stdio : stdio[descriptor]) ?? "pipe";
    return typeof stream === "object" ? stream : { type: String(stream), fd: stream };
  });
}

/** @type {import("../guard.js").Hook} */
function replaceProcess(original, receiver, [file, args = [], variables = process.env]) {
  if (!scopes.current()) return original.call(receiver, file, args, variables);
  const joining = relaunch.isRelaunch({ file, args }) && relaunch.announce(variables);
  if (!joining) unhooked.refuse("process.execve");
  return original.call(receiver, file, args, joining || variables);
}

module.exports = { install };
