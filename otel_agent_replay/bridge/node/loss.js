"use strict";
// Marks a recording as incomplete without the bridge's help. Its syntax must suit any old version of Node.

const { writeFileSync, writeSync } = require("fs");

const spool = process.env.OTR_SPOOL;

/** @param {string} warning */
function reportLoss(warning) {
  for (const report of [
    () => spool && writeFileSync(`${spool}/gap`, "", { mode: 0o600 }),
    () => writeSync(2, `otr: warning: ${warning}.\n`),
  ]) {
    try {
      report();
    } catch {
      // The spool or stderr has gone, and the agent must not fail for that.
    }
  }
}

module.exports = { reportLoss };
