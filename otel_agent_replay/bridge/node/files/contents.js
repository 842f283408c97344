"use strict";
/** Operations that open a file by its path. */

const fs = require("node:fs");
const { intercept } = require("../intercept.js");
const settings = require("../settings.js");
const authors = require("./authors.js");
const { interceptNative } = require("./binding.js");
const descriptors = require("./descriptors.js");
const { snapshot } = require("./snapshots.js");
const state = require("./state.js");
const { WrittenFile } = require("./writes.js");

/** @typedef {import("./binding.js").Operation} Operation */
/** @typedef {import("./binding.js").Use} Use */

const { O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY } = fs.constants;
const WRITE_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_APPEND;

function install() {
  hook("open", 1, (use, flags, fd, [, , mode]) => descriptors.opened(fd, use, flags, mode));
  hook("openFileHandle", 1, (use, flags, { fd }, [, , mode]) => descriptors.opened(fd, use, flags, mode));
  hook("readFileUtf8", 1, () => {});
  hook("writeFileUtf8", 2, (use, flags, _, [, text, , mode]) => {
    const file = use.author === null ? undefined : new WrittenFile(use, flags, mode);
    file?.writeText(text);
    file?.close();
  });
  intercept(fs, "openAsBlob", (original, _, [given, ...rest]) => original(locateBlob(given), ...rest));
}

/**
 * Native code reads a blob's file, whenever the blob is used.
 * @param {unknown} given
 */
function locateBlob(given) {
  const use = state.useOf(given, "read");
  if (!use) return given;
  if (!settings.is_replay) return (record(use, O_RDONLY), given);
  try {
    return locate(use, O_RDONLY, "open", given);
  } catch {
    return ""; // Node has an error of its own for a missing file.
  }
}

/**
 * @param {string} name
 * @param {number} position That of the flags, among the arguments.
 * @param {(use: Use, flags: number, value: any, args: any[]) => void} onSuccess
 */
function hook(name, position, onSuccess) {
  interceptNative(name, (args) => {
    const [given, flags] = [args[0], args[position]];
    if (typeof given === "number") return name === "writeFileUtf8" ? descriptors.writeText(given, args[1]) : undefined;
    const use = state.useOf(given, flags & WRITE_FLAGS ? "change" : "read");
    if (!use) return undefined;
    const isWritten = descriptors.claimWrites();
    const done = (/** @type {any} */ error, /** @type {any} */ value) => {
      if (!error) onSuccess(use, isWritten ? flags : O_RDONLY, value, args);
      else if (error.path !== undefined) restorePaths(error, given);
    };
    if (!settings.is_replay) {
      const report = record(use, flags);
      return { use, done: (error, value) => (report(error), done(error, value)) };
    }
    try {
      const location = locate(use, flags, "open", given);
      // The bridge has decided that the file may be created, whatever is here today.
      const allowed = flags & WRITE_FLAGS ? (flags & ~O_EXCL) | O_CREAT : flags;
      return { use, args: args.with(0, location).with(position, allowed), done };
    } catch (error) {
      return failing(use, error);
    }
  });
}

/**
 * Sends a file's content before it is opened. Returns the function that reports how the opening went.
 * @param {Use} use
 * @param {number} flags
 * @returns {(error: any) => void}
 */
function record(use, flags) {
  if (isRead(flags)) {
    try {
      const { version, content } = snapshot(use);
      state.report(
        use,
        ["read"],
        null,
        () => ({ value: version, is_importing: use.author === "" && authors.isImporting() }),
        content,
      );
    } catch (error) {
      state.report(use, ["read"], error);
    }
  }
  return (error) => void (flags & WRITE_FLAGS && state.report(use, ["write", flags], error));
}

/**
 * Returns the path at which a replay opens a file, which has the recorded content. Throws the recorded error.
 * @param {Use} use
 * @param {number} flags
 * @param {string} syscall
 * @param {unknown[]} given
 */
function locate(use, flags, syscall, ...given) {
  try {
    const location = isRead(flags) && state.ask(use, ["read"], syscall, ...given);
    if (!(flags & WRITE_FLAGS)) return location;
  } catch (error) {
    if (!(flags & WRITE_FLAGS)) throw error;
  }
  return state.ask(use, ["write", flags], syscall, ...given);
}

/** @param {number} flags */
function isRead(flags) {
  return !(flags & (O_WRONLY | O_TRUNC | O_EXCL));
}

/**
 * Makes an error name the paths that the agent gave, and not their scratch copies.
 * @param {any} error
 * @param {unknown[]} given
 */
function restorePaths(error, ...given) {
  for (const [position, field] of ["path", "dest"].entries()) {
    if (!settings.is_replay || error[field] === undefined) continue;
    error.message = error.message.replace(`'${error[field]}'`, () => `'${given[position]}'`);
    error[field] = String(given[position]);
  }
}

/**
 * @param {Use} use
 * @param {unknown} error
 * @returns {Operation}
 */
function failing(use, error) {
  return {
    use,
    answer() {
      throw error;
    },
  };
}

module.exports = { failing, install, locate, record, restorePaths };
