"use strict";
/** Reads a file for the bridge, since the agent may have changed it by the time that the bridge hears of it. */

const { O_RDONLY, S_IFMT, S_IFREG } = require("node:fs").constants;
const scopes = require("../scope.js");
const { originals } = require("./binding.js");

// The bridge records no larger file.
const MAX_RECORDED_BYTES = 16 * 2 ** 20;
const CHUNK_BYTES = 2 ** 20;
// Positions in a native status.
const [MODE, SIZE, MODIFIED_SECONDS, MODIFIED_NANOSECONDS, CHANGED_SECONDS] = [1, 8, 12, 13, 14];
const startedSeconds = Math.floor(performance.timeOrigin / 1000);

/**
 * Returns a regular file's time and size, and its content unless the bridge has no use for it.
 * @param {import("./binding.js").Use} use
 * @returns {{ version?: [string, number], content?: Buffer }}
 */
function snapshot({ path, author }) {
  const status = originals.stat(path, false, undefined, true);
  if ((status[MODE] & S_IFMT) !== S_IFREG) return {};
  const modified = BigInt(status[MODIFIED_SECONDS]) * 10n ** 9n + BigInt(status[MODIFIED_NANOSECONDS]);
  const size = status[SIZE];
  const isWanted = author !== null && size <= MAX_RECORDED_BYTES;
  const isRepeat = status[CHANGED_SECONDS] < startedSeconds && wasSent(`${author} ${modified} ${path}`);
  return {
    version: [String(modified), size],
    content: isWanted && !isRepeat ? Buffer.concat([...chunksOf(path, size)]) : undefined,
  };
}

/**
 * A file that is older than the process is read only once in a scope.
 * @param {string} key
 */
function wasSent(key) {
  const scope = scopes.current();
  return scope !== null && scopes.count(scope, `file ${key}`) > 1;
}

/** @param {string} path */
function sizeOf(path) {
  return originals.stat(path, false, undefined, true)[SIZE];
}

/**
 * @param {string} path
 * @param {number} limit
 */
function* chunksOf(path, limit) {
  const fd = originals.open(path, O_RDONLY, 0);
  try {
    for (let left = limit, count = 1; left > 0 && count > 0; left -= count) {
      const chunk = Buffer.allocUnsafe(Math.min(left, CHUNK_BYTES));
      count = originals.read(fd, chunk, 0, chunk.length, -1);
      yield chunk.subarray(0, count);
    }
  } finally {
    originals.close(fd);
  }
}

module.exports = { chunksOf, sizeOf, snapshot };
