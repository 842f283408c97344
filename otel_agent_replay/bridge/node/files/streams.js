"use strict";
/**
 * File streams, which open and write later than they are asked to.
 *
 * A write is reported when the agent makes it. Once it has left the stream's buffer, nothing shows which tool made it.
 */

const fs = require("node:fs");
const { guarded } = require("../channel.js");
const authors = require("./authors.js");
const descriptors = require("./descriptors.js");
const state = require("./state.js");
const { WrittenFile } = require("./writes.js");

const { O_APPEND, O_TRUNC } = fs.constants;
/** @type {WeakMap<object, { use?: import("./binding.js").Use, written?: InstanceType<typeof WrittenFile> }>} */
const streams = new WeakMap();

function install() {
  watch(fs.ReadStream.prototype, "look");
  watch(fs.WriteStream.prototype, "change");
  for (const name of ["write", "end"]) {
    const prototype = /** @type {any} */ (fs.WriteStream.prototype);
    const original = prototype[name];
    const value = function (/** @type {any[]} */ ...args) {
      // @ts-expect-error `this` is the stream.
      return (guarded(() => reportWrite(this, args[0], args[1])), original.apply(this, args));
    };
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
  }
}

/**
 * @param {any} prototype
 * @param {"look" | "change"} purpose
 */
function watch(prototype, purpose) {
  // The constructor sets this, while the author is still on the stack.
  Object.defineProperty(prototype, "path", {
    configurable: true,
    set(value) {
      Object.defineProperty(this, "path", { value, writable: true, enumerable: true, configurable: true });
      streams.set(this, { use: guarded(() => state.useOf(value, purpose)) });
    },
  });
  const construct = prototype._construct;
  prototype._construct = function (/** @type {Function} */ callback) {
    if (!streams.has(this)) return construct.call(this, callback);
    const open = () => authors.continuing(streams.get(this)?.use?.author ?? null, () => construct.call(this, callback));
    return purpose === "change" && writtenFile(this) ? descriptors.openingStream(open) : open();
  };
  if (purpose === "look") return;
  const destroy = prototype._destroy;
  prototype._destroy = function (/** @type {any[]} */ ...args) {
    streams.get(this)?.written?.close();
    return destroy.apply(this, args);
  };
}

/** @param {any} stream */
function writtenFile(stream) {
  const known = streams.get(stream);
  if (!known?.use || known.use.author === null) return undefined;
  if (!known.written) {
    const { flags, mode, start } = stream;
    const named = String(flags).includes("a") ? O_APPEND : String(flags).includes("w") ? O_TRUNC : 0;
    known.written = new WrittenFile(known.use, typeof flags === "number" ? flags : named, mode);
    if (start !== undefined) known.written.change("seek", [start, 0]);
  }
  return known.written;
}

/**
 * @param {any} stream
 * @param {unknown} chunk
 * @param {any} encoding
 */
function reportWrite(stream, chunk, encoding) {
  if (stream.writableEnded || stream.destroyed) return;
  if (ArrayBuffer.isView(chunk)) writtenFile(stream)?.write(descriptors.bytesOf(chunk));
  if (typeof chunk !== "string") return;
  const chosen = Buffer.isEncoding(encoding) ? encoding : stream._writableState.defaultEncoding;
  writtenFile(stream)?.write(Buffer.from(chunk, chosen));
}

module.exports = { install };
