"use strict";
/** Operations that open a file by its path. */

const { O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY, S_IFMT, S_IFREG, COPYFILE_EXCL } =
  require("node:fs").constants;
const settings = require("../settings.js");
const { intercept, originals } = require("./binding.js");
const descriptors = require("./descriptors.js");
const state = require("./state.js");
const { WrittenFile } = require("./writes.js");

/** @typedef {import("./binding.js").Operation} Operation */
/** @typedef {import("./binding.js").Use} Use */

const WRITE_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_APPEND;
// The bridge records no larger file.
const MAX_RECORDED_BYTES = 16 * 2 ** 20;
// Reading a copy back holds up the agent. Past this, only its start and its size are compared.
const MAX_COMPARED_BYTES = 256 * 2 ** 20;
const CHUNK_BYTES = 2 ** 20;
// Positions in a native status.
const [MODE, SIZE, MODIFIED_SECONDS, MODIFIED_NANOSECONDS] = [1, 8, 12, 13];

function install() {
  hook("open", 1, (use, flags, fd) => descriptors.opened(fd, use, flags));
  hook("openFileHandle", 1, (use, flags, handle) => descriptors.opened(handle.fd, use, flags));
  hook("readFileUtf8", 1, () => {});
  hook("writeFileUtf8", 2, (use, flags, _, [, text]) => {
    const file = use.author === null ? undefined : new WrittenFile(use, flags);
    file?.writeText(text);
    file?.close();
  });
  intercept("copyFile", (args) => copy(args));
  intercept("cpSyncOverrideFile", ([from, to, mode]) => copy([from, to, mode], originals.copyFile));
}

/**
 * @param {string} name
 * @param {number} position That of the flags, among the arguments.
 * @param {(use: Use, flags: number, value: any, args: any[]) => void} onSuccess
 */
function hook(name, position, onSuccess) {
  intercept(name, (args) => {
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
 * Sends a file's content before it is opened. Returns the function that reports how the opening went.
 * @param {Use} use
 * @param {number} flags
 * @returns {(error: any) => void}
 */
function record(use, flags) {
  if (isRead(flags)) {
    try {
      const { version, content } = snapshot(use.path);
      state.report(use, ["read"], null, () => ({ value: version }), content);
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
 * Reads a regular file now, since the agent may have changed it by the time that the bridge hears of it.
 * @param {string} path
 * @returns {{ version?: [string, number], content?: Buffer }}
 */
function snapshot(path) {
  const status = originals.stat(path, false, undefined, true);
  if ((status[MODE] & S_IFMT) !== S_IFREG) return {};
  const modified = BigInt(status[MODIFIED_SECONDS]) * 10n ** 9n + BigInt(status[MODIFIED_NANOSECONDS]);
  const size = status[SIZE];
  const content = size > MAX_RECORDED_BYTES ? undefined : Buffer.concat([...chunksOf(path, size)]);
  return { version: [String(modified), size], content };
}

/**
 * @param {Use} use
 * @param {string} location
 */
function reportCopy(use, location) {
  if (use.author === null) return;
  const file = new WrittenFile(use, O_WRONLY | O_TRUNC);
  try {
    const size = originals.stat(location, false, undefined, true)[SIZE];
    for (const chunk of chunksOf(location, Math.min(size, MAX_COMPARED_BYTES))) file.write(chunk);
    if (size > MAX_COMPARED_BYTES) file.change("truncate", size);
  } catch {
    // It has gone already, which the agent must not hear from us.
  }
  file.close();
}

/**
 * @param {string} path
 * @param {number} limit
 */
function* chunksOf(path, limit) {
  const fd = originals.open(path, O_RDONLY, 0);
  try {
    for (let left = limit, count = 1; left > 0 && count > 0; left -= count) {
      const chunk = Buffer.allocUnsafe(Math.min(left, CHUNK_BYTES));
      count = originals.read(fd, chunk, 0, chunk.length, -1);
      yield chunk.subarray(0, count);
    }
  } finally {
    originals.close(fd);
  }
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

module.exports = { install };
