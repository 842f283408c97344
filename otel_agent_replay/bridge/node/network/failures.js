"use strict";
/** The errors of HTTP clients, as typed JSON. */

const values = require("../values.js");

/**
 * The stack is kept, since an agent may print it or show it to a model.
 * @param {any} error
 */
function encodeFailure(error) {
  return { ...values.encodeError(error), stack: error instanceof Error ? error.stack : undefined };
}

/** @param {any} encoded */
function decodeFailure(encoded) {
  const error = values.decodeError(encoded);
  if (encoded.stack) error.stack = encoded.stack;
  if (String(error?.code).startsWith("UND_ERR")) {
    // Every copy of undici knows its errors by these marks, and `instanceof` looks at nothing else.
    for (const code of ["UND_ERR", error.code]) error[Symbol.for(`undici.error.${code}`)] = true;
  }
  return error;
}

module.exports = { decodeFailure, encodeFailure };
