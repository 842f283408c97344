"use strict";
/** Files, through every form of `fs`. */

const PARTS = ["lookups", "changes", "contents", "copies", "descriptors", "streams", "directories"].map((name) =>
  require(`../files/${name}.js`),
);

function install() {
  for (const part of PARTS) part.install();
}

module.exports = { install };
