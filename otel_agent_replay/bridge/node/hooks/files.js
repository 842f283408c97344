"use strict";
/** Files, through every form of `fs`. */

const { syncBuiltinESMExports } = require("node:module");

const PARTS = ["lookups", "changes", "contents", "descriptors", "streams"].map((name) =>
  require(`../files/${name}.js`),
);

function install() {
  for (const part of PARTS) part.install();
  syncBuiltinESMExports();
}

module.exports = { install };
