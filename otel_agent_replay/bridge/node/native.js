"use strict";
/** Node's native layer, and the errors that it raises. */

const { getSystemErrorMap } = require("node:util");
const { forAgent } = require("./guard.js");

/**
 * No public API sees every form of a file operation or of a synchronous command, or can stand in for it.
 * @param {"fs" | "spawn_sync"} name
 * @returns {any}
 */
function nativeBinding(name) {
  const before = Object.getOwnPropertyDescriptor(process, "noDeprecation");
  // With --pending-deprecation, the agent would print a warning about us.
  Object.defineProperty(process, "noDeprecation", { value: true, configurable: true });
  try {
    return Reflect.get(process, "binding")(name);
  } finally {
    if (before) Object.defineProperty(process, "noDeprecation", before);
    else Reflect.deleteProperty(process, "noDeprecation");
  }
}

/**
 * Returns the error of a failed system call, as Node words it.
 * @param {number} errno Negative.
 * @param {string} syscall
 * @param {{ path?: string, dest?: string }} paths
 */
function systemError(errno, syscall, paths) {
  const [code, description] = getSystemErrorMap().get(errno) ?? ["UNKNOWN", "unknown error"];
  const quoted = Object.values(paths).map((path) => ` '${path}'`);
  const error = new Error(`${code}: ${description}, ${syscall}${quoted.join(" ->")}`);
  return forAgent(Object.assign(error, { errno, code, syscall, ...paths }));
}

module.exports = { nativeBinding, systemError };
