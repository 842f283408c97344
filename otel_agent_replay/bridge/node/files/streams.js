"use strict";
/**
 * File streams, which open and write later than they are asked to.
 *
 * A write is reported when the agent makes it. Once it has left the stream's buffer, nothing shows which tool made it.
 */

const fs = require("node:fs");
const { bytesOf, isChunk } = require("../bytes.js");
const { intercept, observe, observeAssignment } = require("../intercept.js");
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
  for (const name of ["write", "end"]) observe(fs.WriteStream.prototype, name, reportWrite);
  observe(fs.WriteStream.prototype, "_destroy", (_, stream) => streams.get(stream)?.written?.close());
}

/**
 * @param {any} prototype
 * @param {"look" | "change"} purpose
 */
function watch(prototype, purpose) {
  // The constructor sets this, while the author is still on the stack.
  observeAssignment(prototype, "path", (stream, path) => streams.set(stream, { use: state.useOf(path, purpose) }));
  intercept(prototype, "_construct", (original, stream, args) => {
    const construct = () => Reflect.apply(original, stream, args);
    if (!streams.has(stream)) return construct();
    const open = () => authors.continuing(streams.get(stream)?.use?.author ?? null, construct);
    return purpose === "change" && writtenFile(stream) ? descriptors.openingStream(open) : open();
  });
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
 * @param {any[]} args
 * @param {any} stream
 */
function reportWrite([chunk, encoding], stream) {
  if (stream.writableEnded || stream.destroyed || !isChunk(chunk)) return;
  const chosen = Buffer.isEncoding(encoding) ? encoding : stream._writableState.defaultEncoding;
  writtenFile(stream)?.write(bytesOf(chunk, chosen));
}

module.exports = { install };
