"use strict";
/** Commands. Every function of `child_process` ends in one of the two that are hooked here. */

const timers = require("node:timers");
const { scopeOfStart, signallers } = require("../commands/command.js");
const waited = require("../commands/waited.js");
const { intercept } = require("../intercept.js");
const { nativeBinding } = require("../native.js");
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
  intercept(ChildProcess.prototype, "spawn", (original, receiver, args) => {
    const [scope, spawn] = [scopeOfStart(), () => Reflect.apply(original, receiver, args)];
    return scope ? child.start(receiver, scope.inside, spawn) : spawn();
  });
  intercept(nativeBinding("spawn_sync"), "spawn", (original, receiver, args) => {
    const [scope, spawn] = [scopeOfStart(), () => Reflect.apply(original, receiver, args)];
    if (!scope) return spawn();
    return settings.is_replay ? waited.replay(args[0], scope.inside) : waited.record(args[0], scope.inside, spawn);
  });
  // `process.kill` calls this. A negative pid stands for the child's group.
  intercept(process, "_kill", (original, receiver, [pid, signal]) => {
    const perform = () => Reflect.apply(original, receiver, [pid, signal]);
    return signallers.get(Math.abs(pid))?.(signal, perform) ?? perform();
  });
}

module.exports = { install };
