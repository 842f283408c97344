"use strict";
/** A replayed process is told its recorded pid and its parent's, which by now are other processes'. */

/**
 * The real pid for each of those.
 * @type {Map<number, number>}
 */
const realPids = new Map();

/**
 * A negative pid stands for a group.
 * @param {number} pid
 */
function realPid(pid) {
  const real = realPids.get(Math.abs(pid));
  return real ? Math.sign(pid) * real : pid;
}

/** @param {string} path */
function withRealPid(path) {
  return path.replace(/(?<=^\/proc\/)\d+/, (pid) => String(realPid(Number(pid))));
}

module.exports = { realPid, realPids, withRealPid };
