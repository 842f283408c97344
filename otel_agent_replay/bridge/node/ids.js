"use strict";
/** The preload's own ids. It keeps the function from before that was hooked, so they are no reads. */

const { randomBytes } = require("node:crypto");

/** Returns an id in hexadecimal, by default of the size of a span's. */
function newId(bytes = 8) {
  return randomBytes(bytes).toString("hex");
}

module.exports = { newId };
