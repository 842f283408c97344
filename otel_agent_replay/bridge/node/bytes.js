"use strict";
/** The forms in which Node takes bytes. */

// The recorder keeps no longer body of a request or a response.
const BODY_LIMIT = 24 * 2 ** 20;

/**
 * @param {unknown} value
 * @returns {value is string | ArrayBufferView}
 */
function isChunk(value) {
  return typeof value === "string" || ArrayBuffer.isView(value);
}

/**
 * Returns the bytes of a text, or those of a view without copying them.
 * @param {string | ArrayBufferView | ArrayBuffer} chunk
 * @param {any} [encoding] Whatever was passed in that position.
 * @returns {Buffer}
 */
function bytesOf(chunk, encoding) {
  if (typeof chunk === "string") return Buffer.from(chunk, Buffer.isEncoding(encoding) ? encoding : "utf8");
  return ArrayBuffer.isView(chunk) ? Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength) : Buffer.from(chunk);
}

module.exports = { BODY_LIMIT, bytesOf, isChunk };
