"use strict";
/** The errors of HTTP clients, as typed JSON. */

const values = require("../values.js");

/**
 * The event of a `node:http` socket that led to an error, and that a replay has to repeat.
 * @typedef {"timeout" | "close"} Trigger
 */

/**
 * The stack is kept, since an agent may print it or show it to a model.
 * @param {any} error
 * @param {Trigger} [trigger]
 */
function encodeFailure(error, trigger) {
  return { ...values.encodeError(error), stack: error instanceof Error ? error.stack : undefined, trigger };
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
