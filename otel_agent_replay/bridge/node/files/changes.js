"use strict";
/** Operations that change a path without opening it. */

const path = require("node:path");
const { intercept } = require("../intercept.js");
const settings = require("../settings.js");
const { interceptNative } = require("./binding.js");
const { asText, inEncoding } = require("./lookups.js");
const state = require("./state.js");
const writes = require("./writes.js");

/** @typedef {import("./binding.js").Operation} Operation */
/** @typedef {import("./binding.js").Use} Use */

const DEFAULT_MODE = 0o777;
const RANDOM_PART = "XXXXXX";
/**
 * By native function: the bridge's action, the number of arguments after the path, and the system call if it differs.
 * @type {Record<string, [string, number, string?]>}
 */
const IN_PLACE = {
  unlink: ["remove", 0],
  rmdir: ["rmdir", 0],
  rmSync: ["rmtree", 0, "rm"],
  chmod: ["chmod", 1],
  chown: ["chown", 2],
  lchown: ["chown", 2],
  utimes: ["utime", 2, "utime"],
  lutimes: ["utime", 2, "lutime"],
};

function install() {
  for (const [name, [action, count, syscall = name]] of Object.entries(IN_PLACE)) {
    hook(name, 0, (use, [given, ...rest]) => {
      const details = rest.slice(0, count);
      writes.change(use, count ? action : "remove", { detail: count > 1 ? details : details[0] });
      return change(use, ["change", action, ...details], syscall, given);
    });
  }
  for (const name of ["rename", "link", "symlink"]) {
    hook(name, 1, (use, [from, to]) => {
      const origin = name === "symlink" ? String(from) : state.absolute(from);
      writes.change({ ...use, path: state.absolute(from) }, name, { target: use.path });
      return change(use, name === "rename" ? [name, origin] : ["link", origin, name === "symlink"], name, from, to);
    });
  }
  hook("mkdir", 0, makeDirectory);
  interceptNative("mkdtemp", makeTemporaryDirectory);
  hookMask();
}

/** The mask decides new files' modes. Putting the previous one back is no change, as that is the machine's own. */
function hookMask() {
  /** @type {unknown} */
  let replaced;
  intercept(process, "umask", (original, receiver, [mask]) => {
    const previous = original.call(receiver, mask);
    if (mask === undefined) return previous;
    const use = mask !== replaced && state.useOf(settings.root, "look");
    if (use && use.author === "") writes.change(use, "umask", { detail: mask });
    return (replaced = previous);
  });
}

/**
 * @param {string} name
 * @param {number} position That of the path that is changed, among the arguments.
 * @param {(use: Use, args: any[]) => Operation} describe
 */
function hook(name, position, describe) {
  interceptNative(name, (args) => {
    const use = state.useOf(args[position], "change");
    return use && describe(use, args);
  });
}

/**
 * @param {Use} use
 * @param {[string, ...unknown[]]} call
 * @param {string} syscall
 * @param {unknown[]} given
 * @returns {Operation}
 */
function change(use, call, syscall, ...given) {
  if (settings.is_replay) return { use, answer: () => void state.ask(use, call, syscall, ...given) };
  return { use, done: (error) => state.report(use, call, error) };
}

/**
 * With `isRecursive`, the result is the first directory that had to be made.
 * @param {Use} use
 * @param {any[]} args
 * @returns {Operation}
 */
function makeDirectory(use, [given, mode, isRecursive]) {
  const depth = (/** @type {string} */ directory) => directory.split(path.sep).length;
  /** @type {[string, number]} */
  const call = [isRecursive ? "makedirs" : "mkdir", mode];
  return {
    use,
    answer: settings.is_replay
      ? () => {
          const missing = state.ask(use, call, "mkdir", given);
          return missing ? path.join(String(given), ...Array(missing - 1).fill("..")) : undefined;
        }
      : undefined,
    done(error, first) {
      const missing = first ? depth(use.path) - depth(state.absolute(first)) + 1 : 0;
      if (!settings.is_replay) state.report(use, call, error, () => ({ value: missing }));
      if (!error && (missing || !isRecursive))
        writes.change(use, "mkdir", mode === DEFAULT_MODE ? {} : { detail: mode });
    },
  };
}

/**
 * @param {any[]} args
 * @returns {Operation | undefined}
 */
function makeTemporaryDirectory([given, encoding]) {
  const prefix = asText(given, "utf8");
  const use = state.useOf(prefix + RANDOM_PART, "change");
  if (!use) return undefined;
  if (settings.is_replay) {
    const ask = () => state.ask(use, ["mkdtemp"], "mkdtemp", prefix + RANDOM_PART);
    return { use, answer: () => inEncoding(prefix + ask(), encoding) };
  }
  const result = (/** @type {any} */ made) => ({ value: asText(made, encoding).slice(-RANDOM_PART.length) });
  return { use, done: (error, made) => state.report(use, ["mkdtemp"], error, () => result(made)) };
}

module.exports = { install };
