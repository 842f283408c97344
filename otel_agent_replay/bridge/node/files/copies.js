"use strict";
/** Copies, which native code reads and writes. Each counts as a read of its source and a write of its target. */

const fs = require("node:fs");
const { dirname } = require("node:path");
const { forAgent } = require("../guard.js");
const { intercept } = require("../intercept.js");
const settings = require("../settings.js");
const { interceptNative, originals } = require("./binding.js");
const { failing, locate, record, restorePaths } = require("./contents.js");
const { chunksOf, sizeOf } = require("./snapshots.js");
const state = require("./state.js");
const { WrittenFile } = require("./writes.js");

/** @typedef {import("./binding.js").Operation} Operation */
/** @typedef {import("./binding.js").Use} Use */

const { COPYFILE_EXCL, O_CREAT, O_EXCL, O_RDONLY, O_TRUNC, O_WRONLY } = fs.constants;
// Reading a copy back holds up the agent. Past this, only its start and its size are compared.
const MAX_COMPARED_BYTES = 256 * 2 ** 20;

function install() {
  interceptNative("copyFile", (args) => copy(args));
  interceptNative("cpSyncOverrideFile", ([from, to, mode]) => copy([from, to, mode], copyFile));
  interceptNative("cpSyncCheckPaths", prepareTarget);
  // With a filter, Node copies a tree file by file. Without one, it does so in a single native call.
  intercept(fs, "cpSync", (original, _, [from, to, options = {}]) => {
    const isValid = typeof options === "object" && options !== null;
    return original(from, to, isValid ? { ...options, filter: options.filter ?? (() => true) } : options);
  });
}

/** @param {any[]} args */
function copyFile(...args) {
  try {
    originals.copyFile(...args);
  } catch (error) {
    throw forAgent(error);
  }
}

/**
 * The native function checks the paths on disk, and makes the target's parent.
 * @param {any[]} args
 * @returns {Operation | undefined}
 */
function prepareTarget([from, to]) {
  const use = state.useOf(to, "change");
  if (!use) return undefined;
  const parent = { ...use, path: dirname(use.path) };
  if (settings.is_replay) return { use, answer: () => void state.ask(parent, ["makedirs", 0o777], "lstat", from) };
  return { use, done: (error) => state.report(parent, ["makedirs", 0o777], error, () => ({ value: 0 })) };
}

/**
 * @param {any[]} args
 * @param {Function} [perform] In place of the native function, in a replay.
 * @returns {Operation | undefined}
 */
function copy([from, to, mode, ...rest], perform) {
  const [source, use] = [state.useOf(from, "read"), state.useOf(to, "change")];
  if (!use) return undefined;
  const flags = O_WRONLY | O_CREAT | (mode & COPYFILE_EXCL ? O_EXCL : O_TRUNC);
  if (!settings.is_replay) {
    if (source) record(source, O_RDONLY);
    const report = record(use, flags);
    return { use, done: (error) => (report(error), error || reportCopy(use, use.path)) };
  }
  try {
    const origin = source ? locate(source, O_RDONLY, "copyfile", from, to) : from;
    const location = locate(use, flags, "copyfile", from, to);
    const args = [origin, location, mode & ~COPYFILE_EXCL, ...rest];
    const done = (/** @type {any} */ error) => (error ? restorePaths(error, from, to) : reportCopy(use, location));
    return { use, args, answer: perform && (() => perform(...args)), done };
  } catch (error) {
    return failing(use, error);
  }
}

/**
 * @param {Use} use
 * @param {string} location
 */
function reportCopy(use, location) {
  if (use.author === null) return;
  const file = new WrittenFile(use, O_WRONLY | O_TRUNC);
  try {
    const size = sizeOf(location);
    for (const chunk of chunksOf(location, Math.min(size, MAX_COMPARED_BYTES))) file.write(chunk);
    if (size > MAX_COMPARED_BYTES) file.change("truncate", size);
  } catch {
    // It has gone already, which the agent must not hear from us.
  }
  file.close();
}

module.exports = { install };
