"use strict";
/** A command that the agent waits for: `spawnSync`, `execSync` and `execFileSync`. */

const { bytesOf } = require("../bytes.js");
const { begin, descriptorOf, exitEvent } = require("./command.js");

/**
 * @param {any} options
 * @param {string} inside
 * @param {() => any} spawn
 */
function record(options, inside, spawn) {
  const command = begin(options, inside);
  const result = spawn();
  command.started({ ...(result.pid ? { pid: result.pid } : { errno: -result.error }), waits: true }, inputOf(options));
  if (!result.pid) return result;
  for (const [descriptor, bytes] of (result.output ?? []).entries()) {
    if (bytes) command.reportOutput(descriptor, bytes);
  }
  command.report({ ...exitEvent(result.status, result.signal), ...(result.error && { errno: -result.error }) });
  command.end();
  return result;
}

/**
 * @param {any} options
 * @param {string} inside
 */
function replay(options, inside) {
  const command = begin(options, inside);
  const { pid, errno } = command.started({ waits: true }, inputOf(options));
  if (errno) return { error: -errno, status: null, signal: null, output: null, pid: 0 };
  /** @type {(Buffer[] | null)[]} */
  const chunks = options.stdio.map((/** @type {any} */ { type, writable }) =>
    type === "pipe" && writable ? [] : null,
  );
  /** @type {import("../channel.js").Message} */
  let exit = {};
  for (let reply; (reply = command.exchange({ type: "command_next", step: 0 })).event;) {
    if (reply.event.use === "read") chunks[descriptorOf(reply.event.stream)]?.push(reply.data);
    else exit = reply.event;
  }
  command.end();
  return {
    ...(exit.errno && { error: -exit.errno }),
    status: exit.signal ? null : exit.status,
    signal: exit.signal ?? null,
    output: chunks.map((parts) => parts && Buffer.concat(parts)),
    pid,
  };
}

/** @param {any} options */
function inputOf({ stdio: [{ input }] }) {
  return input && bytesOf(input);
}

module.exports = { record, replay };
