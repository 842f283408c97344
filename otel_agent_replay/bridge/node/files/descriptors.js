"use strict";
/** Operations on a file that is open. */

const { O_APPEND, O_RDWR, O_WRONLY } = require("node:fs").constants;
const { bytesOf } = require("../bytes.js");
const callers = require("../callers.js");
const { intercept } = require("../intercept.js");
const scopes = require("../scope.js");
const { binding, interceptNative, originals, withPromise } = require("./binding.js");
const lookups = require("./lookups.js");
const { WrittenFile } = require("./writes.js");

/** @typedef {import("./binding.js").Operation} Operation */
/** @typedef {import("./binding.js").Use} Use */
/** @typedef {{ use: Use, flags: number, written?: InstanceType<typeof WrittenFile> }} OpenFile */

const SEEK_SET = 0;
/** @type {Map<number, OpenFile>} */
const files = new Map();
let isStreamOpening = false;

function install() {
  for (const name of ["read", "readBuffers", "fsync", "fdatasync"]) hook(name, () => {});
  interceptNative("fstat", status);
  hook("writeBuffer", (file, [, buffer, offset, , position], count) => {
    wrote(file, position, [bytesOf(buffer).subarray(offset ?? 0)], count);
  });
  hook("writeString", (file, [, text, position, encoding], count) => {
    wrote(file, position, [bytesOf(text, encoding)], count);
  });
  hook("writeBuffers", (file, [, buffers, position], count) => wrote(file, position, buffers.map(bytesOf), count));
  hook("ftruncate", (file, [, size]) => file.written?.change("truncate", size));
  hook("fchmod", (file, [, mode]) => file.written?.change("chmod", mode));
  hook("fchown", (file, [, ...owner]) => file.written?.change("chown", owner.slice(0, 2)));
  hook("futimes", (file, [, ...times]) => file.written?.change("utime", times.slice(0, 2)));
  interceptNative("close", ([fd]) => closing(fd));
  intercept(binding.FileHandle.prototype, "close", (close, handle) => {
    const operation = closing(handle.fd);
    return operation ? withPromise("close", operation, () => close.call(handle)) : close.call(handle);
  });
}

/**
 * @param {string} name
 * @param {(file: OpenFile, args: any[], value: any) => void} onSuccess
 */
function hook(name, onSuccess) {
  interceptNative(name, (args) => operationOn(args[0], (file, value) => onSuccess(file, args, value)));
}

/**
 * @param {number} fd
 * @param {(file: OpenFile, value: any) => void} onSuccess
 * @returns {Operation | undefined}
 */
function operationOn(fd, onSuccess) {
  const file = files.get(fd);
  if (!file) return undefined;
  const use = { ...file.use, inside: scopes.current()?.inside ?? "" };
  return { use, done: (error, value) => error || onSuccess(file, value) };
}

/**
 * An open file's status is recorded as that of its path. `readFile` needs the size of what is really there.
 * @param {any[]} args
 * @returns {Operation | undefined}
 */
function status([fd, isBigInt]) {
  const operation = operationOn(fd, () => {});
  if (!operation || !callers.caller().frame?.getFunctionName()?.startsWith("fstat")) return operation;
  const { answer, done } = lookups.status(operation.use, [operation.use.path, isBigInt], "stat");
  const orLive = () =>
    lookups.attempt(() => answer?.(), undefined) ?? originals.fstat(fd, isBigInt, undefined, false).slice();
  return { use: operation.use, answer: answer && orLive, done };
}

/**
 * @param {number} fd
 * @param {Use} use
 * @param {number} flags
 * @param {number} mode
 */
function opened(fd, use, flags, mode) {
  closing(fd); // The collector closes a forgotten handle unseen.
  if (use.author === null) return;
  files.set(fd, { use, flags, written: flags & (O_WRONLY | O_RDWR) ? new WrittenFile(use, flags, mode) : undefined });
}

/** @param {number} fd */
function flagsOf(fd) {
  return files.get(fd)?.flags ?? 0;
}

/** @param {number} fd */
function closing(fd) {
  const operation = operationOn(fd, () => {});
  files.get(fd)?.written?.close();
  files.delete(fd);
  return operation;
}

/**
 * @param {number} fd
 * @param {string} text
 */
function writeText(fd, text) {
  return operationOn(fd, (file) => file.written?.writeText(text));
}

/**
 * @param {OpenFile} file
 * @param {unknown} position
 * @param {Uint8Array[]} buffers
 * @param {number | undefined} count How much of them was written.
 */
function wrote({ written, flags }, position, buffers, count = 0) {
  const isPositioned = (typeof position === "number" || typeof position === "bigint") && position >= 0;
  if (isPositioned && !(flags & O_APPEND)) written?.change("seek", [Number(position), SEEK_SET]);
  for (const bytes of buffers) {
    if (count > 0) written?.write(bytes.subarray(0, count));
    count -= bytes.length;
  }
}

/**
 * Opens a file for a stream, which reports its writes itself.
 * @param {() => void} open
 */
function openingStream(open) {
  isStreamOpening = true;
  try {
    open();
  } finally {
    isStreamOpening = false;
  }
}

/** Returns whether the writes to the file that is being opened are to be reported from here. */
function claimWrites() {
  return !isStreamOpening;
}

module.exports = { claimWrites, flagsOf, install, opened, openingStream, writeText };
