"use strict";
/** Standard output, which is part of a run's result. */

const channel = require("../channel.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

function install() {
  const stdout = process.stdout;
  const write = stdout.write;
  stdout.write = function (/** @type {any} */ chunk, /** @type {any[]} */ ...rest) {
    const scope = scopes.current();
    if (!scope || !(typeof chunk === "string" || chunk instanceof Uint8Array)) {
      return Reflect.apply(write, this, [chunk, ...rest]);
    }
    const encoding = /** @type {BufferEncoding} */ (typeof rest[0] === "string" ? rest[0] : "utf8");
    channel.send(
      { type: "print", inside: scope.inside },
      typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk,
    );
    // The player prints it, in its place among what skipped tools had printed.
    return Reflect.apply(write, this, [settings.is_replay ? "" : chunk, ...rest]);
  };
}

module.exports = { install };
