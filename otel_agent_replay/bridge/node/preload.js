"use strict";
// Node loads this first, because `otr` has named it in NODE_OPTIONS. Its syntax must suit any old version.

const { reportLoss } = require("./loss.js");

const MINIMUM = [22, 15]; // The first with `module.registerHooks`.

function start() {
  const variable = process.env.OTR_BRIDGE;
  if (!variable || !require("worker_threads").isMainThread) return;
  const isReplay = JSON.parse(variable).is_replay;
  try {
    const [major, minor] = process.versions.node.split(".").map(Number);
    if (major < MINIMUM[0] || (major === MINIMUM[0] && minor < MINIMUM[1])) {
      throw new Error(`Node ${MINIMUM.join(".")} or later is needed, and this is ${process.versions.node}`);
    }
    require("./startup.js").start();
  } catch (error) {
    const reason = error instanceof Error ? error.message : error;
    if (!isReplay) return reportLoss(`this process cannot be recorded: ${reason}`);
    require("fs").writeSync(2, `otr: this process cannot be replayed: ${reason}.\n`);
    process.exit(2); // It would otherwise be a real run.
  }
}

start();
