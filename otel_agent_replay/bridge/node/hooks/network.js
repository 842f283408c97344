"use strict";
/** Outgoing traffic. HTTP is recorded, and all else is reported as unhooked. */

const PARTS = ["undici", "http", "decompression", "sockets", "addons"];

function install() {
  for (const name of PARTS) require(`../network/${name}.js`).install();
}

module.exports = { install };
