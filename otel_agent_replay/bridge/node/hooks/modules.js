"use strict";
/** Tells the bridge which of the project's modules are loaded, so that a replay knows if they have changed. */

const { registerHooks } = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const channel = require("../channel.js");

const PRELOAD_DIRECTORY = path.dirname(__dirname) + path.sep;

function install() {
  registerHooks({
    resolve(specifier, context, nextResolve) {
      const resolved = nextResolve(specifier, context);
      const file = resolved.url.startsWith("file:") ? fileURLToPath(resolved.url) : "";
      if (file && !file.includes("/node_modules/") && !file.startsWith(PRELOAD_DIRECTORY)) {
        channel.queue({ type: "module", path: file });
      }
      return resolved;
    },
  });
}

module.exports = { install };
