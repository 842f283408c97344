"use strict";
/** Connects a process to the bridge, and installs the hooks. */

const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const path = require("node:path");
const channel = require("./channel.js");
const settings = require("./settings.js");
const { restoreEnvironment } = require("./restore.js");

// By directory, in the order in which they are installed.
const HOOKS = [
  ["hooks", "exits"],
  ["files", "lookups changes contents copies descriptors streams directories"],
  ["hooks", "commands modules frameworks named-functions stdout"],
  ["network", "undici http decompression sockets addons"],
  ["hooks", "clock randomness environment timers stdin machine servers checks workers"],
].flatMap(([directory, names]) => names.split(" ").map((name) => `./${directory}/${name}.js`));
// These start or build the agent, and are no part of it.
const LAUNCHER =
  /\/(node_modules|lib)\/(npm|npx|pnpm|yarn|corepack|nodemon|typescript|cross-env|dotenv-cli)\/|\/tsx\/dist\/cli\.|\/(yarn|pnpm)[^/]*\.c?js$/;

function start() {
  const program = process.argv[1] && fs.existsSync(process.argv[1]) ? fs.realpathSync(process.argv[1]) : "";
  if (LAUNCHER.test(program)) return settings.is_replay ? require("./env-file.js").makeOptional() : undefined;
  restoreEnvironment();
  channel.connect();
  const directory = program ? path.dirname(program) : process.cwd();
  const hello = { type: "hello", runtime: "node", version: process.versions.node, pid: process.pid, directory };
  channel.send({ ...hello, launchers: settings.launchers ?? [] }, Buffer.from(JSON.stringify(process.env)));
  // All are loaded before any is installed, so that what they keep for their own use is the original.
  for (const hook of HOOKS.map((file) => require(file))) channel.guarded(hook.install);
  syncBuiltinESMExports();
}

module.exports = { start };
