"use strict";
/**
 * The connection to the bridge.
 *
 * A recording only sends, so that the bridge can neither delay nor fail the agent. A replay also asks, and must be
 * able to do so synchronously, as for `Date.now()`.
 */

const { readSync, writeSync } = require("node:fs");
const net = require("node:net");
const { setImmediate } = require("node:timers");
const { reportLoss } = require("./loss.js");
const { Outbox } = require("./outbox.js");
const settings = require("./settings.js");

/** @typedef {Record<string, any>} Message */

const HEADER_BYTES = 8;
const NO_DATA = Buffer.alloc(0);
const MAX_QUEUED_BYTES = 2 ** 16;
const MAX_MESSAGE_BYTES = 2 ** 28;
const { parse, stringify } = JSON;
const SIGKILL = 9;
// `process.kill` would call the hook on this.
const killSelf = Reflect.get(process, "_kill").bind(process, process.pid, SIGKILL);
const wallClock = Date.now;
const stopwatch = performance.now.bind(performance);
const readBuffer = Buffer.allocUnsafe(2 ** 16);

/** @type {net.Socket & { _handle: { fd: number, setBlocking(on: boolean): void } } | undefined} */
let socket;
/** @type {InstanceType<typeof Outbox>} */
let outbox;
let stopwatchOrigin = performance.timeOrigin;
/** @type {Buffer[]} */
let queued = [];
let queuedBytes = 0;
/** @type {(() => Message) | undefined} */
let postponed;
/** @type {Buffer[]} */
let received = [];
let receivedBytes = 0;
let lastQuestion = 0;
/** @type {Map<number, (reply: Message) => void>} */
const waiting = new Map();
/** @type {Message[]} */
const replies = [];
let isDelivering = false;
let isTransferring = false;

function connect() {
  const onread = {
    buffer: readBuffer,
    callback(/** @type {number} */ size) {
      receive(size);
      scheduleDelivery();
      return true;
    },
  };
  // Connecting to a Unix socket is immediate, so the descriptor can be used at once.
  const connecting = /** @type {NonNullable<typeof socket>} */ (net.connect({ path: settings.socket, onread }));
  const onEnd = () => disconnect();
  connecting.on("error", onEnd).on("end", onEnd).unref();
  if (!(connecting._handle?.fd >= 0)) throw new Error("the bridge cannot be reached");
  socket = connecting;
  outbox = new Outbox((bytes) => transfer(writeSync, bytes), disconnect);
}

/**
 * @param {(descriptor: number, bytes: Buffer) => number} readOrWrite
 * @param {Buffer} bytes
 */
function transfer(readOrWrite, bytes) {
  isTransferring = true;
  try {
    return readOrWrite(/** @type {NonNullable<typeof socket>} */ (socket)._handle.fd, bytes);
  } finally {
    isTransferring = false;
  }
}

/** Returns whether the socket is being read or written. No hook may run then, as it could not report a fault. */
function isInUse() {
  return isTransferring;
}

function isConnected() {
  return socket !== undefined;
}

/**
 * A recorded agent carries on alone. A replayed one has nobody to answer it.
 * @param {string} [reason]
 */
function disconnect(reason = "the bridge has gone") {
  if (settings.is_replay) killSelf();
  if (!socket) return;
  socket.destroy();
  socket = undefined;
  queued = [];
  outbox.close();
  reportLoss(`the rest of this process is not recorded: ${reason}`);
}

/**
 * Reports an error of the preload's own. A recording goes on but cannot pass, and a replay ends here.
 * @param {unknown} error
 */
function reportFault(error) {
  exchange({ type: "fault", text: error instanceof Error ? `${error.name}: ${error.message}` : "unknown" });
  if (settings.is_replay) killSelf();
}

/**
 * Returns the result of some work of ours, or undefined if that fails.
 * @template T
 * @param {() => T} action
 */
function guarded(action) {
  try {
    return action();
  } catch (error) {
    return void reportFault(error);
  }
}

/** Returns the time in milliseconds, finer than the wall clock gives it. */
function now() {
  const [coarse, elapsed] = [wallClock(), stopwatch()];
  if (Math.abs(stopwatchOrigin + elapsed - coarse) > 2) stopwatchOrigin = coarse - elapsed;
  return stopwatchOrigin + elapsed;
}

/**
 * @param {Message} message
 * @param {Uint8Array} data
 */
function encode(message, data) {
  const text = stringify({ ...message, sent_ms: now() });
  const textBytes = Buffer.byteLength(text);
  if (textBytes + data.length > MAX_MESSAGE_BYTES) throw new RangeError("a message is over the limit of 256 MiB");
  const frame = Buffer.allocUnsafe(HEADER_BYTES + textBytes + data.length);
  frame.writeUInt32LE(textBytes, 0);
  frame.writeUInt32LE(data.length, 4);
  frame.write(text, HEADER_BYTES);
  frame.set(data, HEADER_BYTES + textBytes);
  return frame;
}

/**
 * Sends a message soon, but no later than the next one that `send` is given.
 * @param {Message} message
 * @param {Uint8Array} [data]
 */
function queue(message, data = NO_DATA) {
  if (!socket) return;
  queuePostponed();
  const frame = guarded(() => encode(message, data));
  if (!frame) return;
  if (queued.push(frame) === 1) setImmediate(flush).unref();
  queuedBytes += frame.length;
  if (queuedBytes > MAX_QUEUED_BYTES) flush();
}

/**
 * Like `queue`, for a message that is built as late as it can be, and so may grow until then.
 * @param {() => Message} build
 */
function postpone(build) {
  queuePostponed();
  postponed = build;
  setImmediate(flush).unref();
}

function queuePostponed() {
  const build = postponed;
  postponed = undefined;
  if (build) queue(build());
}

/**
 * Sends a message before returning, so that it survives the process.
 * @param {Message} message
 * @param {Uint8Array} [data]
 */
function send(message, data) {
  queue(message, data);
  flush();
}

function flush() {
  queuePostponed();
  const frames = queued.length === 1 ? queued[0] : Buffer.concat(queued);
  [queued, queuedBytes] = [[], 0];
  if (socket && frames.length) outbox.write(frames);
}

/**
 * Returns the bridge's reply, whose raw bytes are its `data`.
 * @param {Message} message
 * @param {Uint8Array} [data]
 * @returns {Promise<Message>}
 */
function ask(message, data) {
  const question = ++lastQuestion;
  send({ ...message, ask: question }, data);
  socket?.ref();
  return new Promise((resolve) => waiting.set(question, resolve));
}

/**
 * Like `ask`, but blocks the process.
 * @param {Message} message
 * @param {Uint8Array} [data]
 * @returns {Message}
 */
function askSync(message, data) {
  const question = ++lastQuestion;
  send({ ...message, ask: question }, data);
  const handle = /** @type {NonNullable<typeof socket>} */ (socket)._handle;
  handle.setBlocking(true);
  let position;
  while ((position = replies.findLastIndex((reply) => reply.to === question)) < 0) {
    const size = transfer(readSync, readBuffer);
    if (size === 0) disconnect();
    receive(size);
  }
  handle.setBlocking(false);
  const [reply] = replies.splice(position, 1);
  scheduleDelivery();
  return reply;
}

/**
 * Sends a message and, in a replay, waits for the reply. In a recording the reply is empty.
 * @param {Message} message
 * @param {Uint8Array} [data]
 * @returns {Message}
 */
function exchange(message, data) {
  if (settings.is_replay) return askSync(message, data);
  send(message, data);
  return {};
}

/** @param {number} size How much of `readBuffer` is new. */
function receive(size) {
  received.push(Buffer.from(readBuffer.subarray(0, size)));
  receivedBytes += size;
  while (receivedBytes >= HEADER_BYTES) {
    const header = Buffer.concat(received, HEADER_BYTES);
    const dataStart = HEADER_BYTES + header.readUInt32LE(0);
    const end = dataStart + header.readUInt32LE(4);
    if (receivedBytes < end) return;
    const bytes = received.length === 1 ? received[0] : Buffer.concat(received);
    replies.push({ ...parse(bytes.toString("utf8", HEADER_BYTES, dataStart)), data: bytes.subarray(dataStart, end) });
    [received, receivedBytes] = [[bytes.subarray(end)], receivedBytes - end];
  }
}

/** Each reply gets a turn of the event loop, so that the agent has acted on it before the next one comes. */
function scheduleDelivery() {
  if (isDelivering || !replies.length) return;
  isDelivering = true;
  setImmediate(() => {
    isDelivering = false;
    const reply = /** @type {Message} */ (replies.shift());
    waiting.get(reply.to)?.(reply);
    waiting.delete(reply.to);
    if (!waiting.size) socket?.unref();
    scheduleDelivery();
  });
}

module.exports = { ask, askSync, connect, exchange, guarded, isConnected, isInUse, postpone, queue, reportFault, send };
