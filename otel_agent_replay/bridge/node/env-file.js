"use strict";
/** Node's `--env-file` in a script that a launcher such as npm starts. A replay has the variables, and needs no file. */

const { ChildProcess } = require("node:child_process");
const { intercept } = require("./intercept.js");

function makeOptional() {
  intercept(ChildProcess.prototype, "spawn", (original, child, [options]) => {
    const args = options.args?.map((/** @type {string} */ word) =>
      word.replace(/(?<=\b(?:node|tsx)\s(?:[^;&|]*\s)?)--env-file(?=[=\s])/g, "$&-if-exists"),
    );
    return original.call(child, { ...options, args });
  });
}

module.exports = { makeOptional };
