"use strict";
/** A command, as the bridge knows it. */

const { createHash } = require("node:crypto");
const { O_RDWR, S_IFMT, S_IFREG } = require("node:fs").constants;
const { signals } = require("node:os").constants;
const { bytesOf } = require("../bytes.js");
const callers = require("../callers.js");
const channel = require("../channel.js");
const { originals } = require("../files/binding.js");
const descriptors = require("../files/descriptors.js");
const { absolute } = require("../files/state.js");
const { newId } = require("../ids.js");
const { intercept } = require("../intercept.js");
const scopes = require("../scope.js");

/** @typedef {import("../channel.js").Message} Message */

const CHUNK_BYTES = 2 ** 20;
const MAX_INPUT_TEXT_BYTES = 2 ** 16;
// A loader such as tsx has it compile the agent's modules, also in a replay.
const COMPILER = "esbuild";
const { now } = Date;
const STANDARD_STREAMS = ["stdin", "stdout", "stderr"];

class Command {
  /**
   * @param {any} options As Node passes them to its native layer.
   * @param {string} inside
   */
  constructor(options, inside) {
    this.id = newId();
    const variables = Buffer.from(JSON.stringify([environmentOf(options), process.env]));
    const message = { type: "command", inside, ...describe(options), ...describeStreams(options.stdio) };
    /** In a replay, the error for a command that was never recorded. */
    this.refusal = this.exchange({ ...message, started_ms: now() }, variables).errno;
  }

  /**
   * Sends a message. Only a replay gets a reply.
   * @param {Message} message
   * @param {Uint8Array} [data]
   * @returns {Message}
   */
  exchange(message, data) {
    return channel.exchange({ ...message, id: this.id }, data);
  }

  /**
   * Reports how the start went or, in a replay, returns the `pid` or the positive `errno`.
   * @param {Message} outcome With `waits` if the agent does nothing until the command has ended.
   * @param {Uint8Array} [input]
   */
  started(outcome, input) {
    return this.refusal ? { errno: this.refusal } : this.exchange({ type: "command_started", ...outcome }, input);
  }

  /**
   * Reports what the agent did to the child or, in a replay, returns the `step` and its `answer`.
   * @param {Message} sent
   * @param {Message} [answer]
   * @param {Uint8Array} [data]
   */
  use(sent, answer, data) {
    return this.exchange(
      { type: "command_use", inside: scopes.current()?.inside, sent, answer, started_ms: now() },
      data,
    );
  }

  /**
   * Reports what the child did.
   * @param {Message} event
   */
  report(event) {
    this.exchange({ type: "command_event", event });
  }

  /**
   * @param {number} descriptor
   * @param {Uint8Array} bytes
   */
  reportOutput(descriptor, bytes) {
    const message = { type: "command_event", event: { stream: streamName(descriptor) } };
    for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
      this.exchange(message, bytes.subarray(start, start + CHUNK_BYTES));
    }
  }

  end() {
    channel.send({ type: "command_ended", id: this.id });
  }
}

/** Returns the scope in which a command that is starting is a step, if it is one. */
function scopeOfStart() {
  const scope = scopes.current();
  return scope && callers.stack().find(({ code }) => code !== "node")?.name !== COMPILER ? scope : null;
}

/**
 * @param {any} options
 * @param {string} inside
 */
function begin(options, inside) {
  return scopes.muted(() => new Command(options, inside));
}

/**
 * @param {{ envPairs: string[] }} options
 * @returns {Record<string, string>}
 */
function environmentOf({ envPairs }) {
  return Object.fromEntries(envPairs.map((pair) => pair.split(/=(.*)/s, 2)));
}

/**
 * Sets some of the variables of a child that is about to start.
 * @param {{ envPairs: string[] }} options
 * @param {Record<string, string | undefined>} variables
 */
function setVariables(options, variables) {
  options.envPairs = Object.entries({ ...environmentOf(options), ...variables }).map((pair) => pair.join("="));
}

/** @param {any} options */
function describe({ file, args, shell, cwd }) {
  const portable = (/** @type {string} */ word) => word.replaceAll(process.execPath, "node");
  const isDefault = shell ? shell === true : file === args[0];
  return {
    words: (shell ? args.slice(-1) : args).map(portable),
    shell: Boolean(shell),
    executable: isDefault ? undefined : portable(file),
    directory: absolute(cwd || "."),
  };
}

/**
 * Names each stream that is not a pipe to the agent.
 * @param {any[]} stdio
 */
function describeStreams(stdio) {
  /** @type {Message} */
  const streams = {};
  let missing = "";
  for (const [descriptor, { type, fd, ipc }] of stdio.entries()) {
    const isFile = type === "fd" && fd >= STANDARD_STREAMS.length;
    if (type !== "pipe") streams[`${streamName(descriptor)}_is`] = isFile ? "file" : type === "fd" ? "inherit" : type;
    if (isFile && descriptor === 0) streams.stdin_file = contentOf(fd);
    if (ipc) missing = "it has a channel for messages";
    if (type === "wrap") missing = "its streams are a pipe, a socket or a terminal that the agent made itself";
    if (isFile && descriptor > 0 && descriptors.flagsOf(fd) & O_RDWR) {
      missing = "its output goes to a file that the agent has open for reading";
    }
  }
  return { streams, missing };
}

/**
 * Returns the text of a small file, and the digest of a large one.
 * @param {number} fd
 */
function contentOf(fd) {
  const [hash, chunk] = [createHash("sha256"), Buffer.allocUnsafe(CHUNK_BYTES)];
  let size = 0;
  try {
    if ((originals.fstat(fd, false, undefined, false)[1] & S_IFMT) !== S_IFREG) return null;
    for (let count; (count = originals.read(fd, chunk, 0, chunk.length, size)); size += count) {
      hash.update(chunk.subarray(0, count));
    }
  } catch {
    return null; // The command meets the same error.
  }
  return size <= MAX_INPUT_TEXT_BYTES ? chunk.toString("utf8", 0, size) : { bytes: size, sha256: hash.digest("hex") };
}

/** @param {number} descriptor */
function streamName(descriptor) {
  return STANDARD_STREAMS[descriptor] ?? `fd${descriptor}`;
}

/** @param {string} name */
function descriptorOf(name) {
  return name.startsWith("fd") ? Number(name.slice(2)) : STANDARD_STREAMS.indexOf(name);
}

/**
 * Returns the event for a child's end. As in Python, the status is negative if a signal ended it.
 * @param {number | null} code
 * @param {NodeJS.Signals | null} signal
 */
function exitEvent(code, signal) {
  return { use: "wait", ...(signal ? { status: -signals[signal], signal } : { status: code }) };
}

/**
 * Passes what the agent sends to a child's pipe to `send`, with the function that really sends it.
 * @param {any} socket
 * @param {number} descriptor
 * @param {(sent: Message, data: Buffer | undefined, perform: Function, callback: Function) => void} send
 */
function interceptInput(socket, descriptor, send) {
  const name = streamName(descriptor);
  const written = { use: "write", ...(descriptor ? { to: name } : {}) };
  /** @type {Record<string, (...args: any[]) => [Message, Buffer?]>} */
  const methods = {
    _write: (chunk, encoding) => [written, bytesOf(chunk, encoding)],
    _writev: (chunks) => [
      written,
      Buffer.concat(chunks.map((/** @type {any} */ each) => bytesOf(each.chunk, each.encoding))),
    ],
    // Node itself ends the unused direction of an output.
    ...(descriptor === 0 && { _final: () => [{ use: `close ${name}` }] }),
  };
  for (const [method, describeUse] of Object.entries(methods)) {
    intercept(socket, method, (original, _, args) => {
      const given = args.slice(0, -1);
      const [sent, data] = describeUse(...given);
      send(sent, data, (/** @type {Function} */ done) => original.call(socket, ...given, done), args.at(-1));
    });
  }
}

/**
 * By pid, the function that signals each child that is running.
 * @type {Map<number, (signal: number, perform: () => number) => number>}
 */
const signallers = new Map();

module.exports = {
  begin,
  descriptorOf,
  environmentOf,
  exitEvent,
  interceptInput,
  scopeOfStart,
  setVariables,
  signallers,
  streamName,
};
