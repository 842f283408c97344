"use strict";
/** Input from the user or a pipe. Each piece is a step. A replay has no stdin. */

const { isUtf8 } = require("node:buffer");
const { randomBytes } = require("node:crypto");
const fs = require("node:fs");
const { Readable } = require("node:stream");
const channel = require("../channel.js");
const { unwrap } = require("../calls.js");
const { intercept } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const terminal = require("../terminal.js");
const turns = require("../turns.js");
const values = require("../values.js");

/** @typedef {import("../scope.js").Scope} Scope */
/** @typedef {import("../channel.js").Message} Message */

/** @type {unknown[]} */
const STDIN_NAMES = [0, "/dev/stdin"];
// eslint-disable-next-line no-control-regex
const [END_OF_LINE, CONTROL_KEY] = [/[\r\n\x03\x04]/, /^(?!\x1b\[200~)[\0-\x1f]/]; // That sequence starts a paste.
/** @type {WeakMap<Scope, number>} */
const pieceCounts = new WeakMap();

function install() {
  const getReal = /** @type {() => Readable} */ (Object.getOwnPropertyDescriptor(process, "stdin")?.get);
  /** @type {Readable | undefined} */
  let stream;
  Object.defineProperty(process, "stdin", {
    get: () => (stream ??= settings.is_replay ? replayedStream() : recordStream(getReal.call(process))),
  });
  hookWholeReads();
  intercept(fs, "readSync", (original, receiver, args) => {
    const scope = args[0] === 0 && scopes.current();
    return scope ? readInto(scope, original, args) : Reflect.apply(original, receiver, args);
  });
}

/**
 * Records a piece, or returns the recorded one.
 * @param {Scope} scope
 * @param {Message} [outcome]
 */
function step(scope, outcome) {
  const id = scopes.muted(() => randomBytes(8).toString("hex"));
  const message = { type: "input", id, inside: scope.inside, ...outcome };
  return settings.is_replay ? channel.askSync(message) : (channel.send(message), {});
}

/** @param {Buffer | string | null} piece */
function outcomeOf(piece) {
  return { value: values.encode(Buffer.isBuffer(piece) && isUtf8(piece) ? piece.toString() : piece) };
}

/** @param {Scope} scope */
function nextArrival(scope) {
  pieceCounts.set(scope, (pieceCounts.get(scope) ?? 0) + 1);
  return { inside: scope.inside, name: `stdin#${pieceCounts.get(scope)}`, ms: 0 };
}

/**
 * Input belongs to whoever last started to read it, which may be a tool.
 * @param {Readable} stream
 * @param {(scope: Scope) => void} onReader
 */
function watchReaders(stream, onReader) {
  const onStart = () => {
    const scope = scopes.current();
    if (scope) onReader(scope);
  };
  intercept(stream, "resume", (original, receiver) => (onStart(), original.call(receiver)));
  stream.on("newListener", (name) => name === "readable" && onStart());
}

/** @param {Readable} stream */
function recordStream(stream) {
  let reader = scopes.current();
  let secret = "";
  watchReaders(stream, (scope) => (reader = scope));
  intercept(stream, "push", (original, receiver, args) => {
    const piece = args[0];
    const isSecret = terminal.state.isTypingSecret || (piece && !CONTROL_KEY.test(piece) && terminal.asksForSecret());
    terminal.state.isTypingSecret = isSecret;
    if (isSecret) secret += piece ?? "\x04";
    const end = secret.search(END_OF_LINE);
    if (reader && (!isSecret || end >= 0)) {
      turns.take(nextArrival(reader));
      step(reader, isSecret ? { secret: secret.slice(0, end), value: secret.slice(end) } : outcomeOf(piece));
      secret = "";
    }
    try {
      return scopes.using(reader, () => Reflect.apply(original, receiver, args));
    } finally {
      if (isSecret && end >= 0) terminal.endSecret();
    }
  });
  return stream;
}

function replayedStream() {
  const stream = new Readable({ read: () => expect(scopes.current()) });
  /** @type {WeakSet<Scope>} */
  const expecting = new WeakSet();

  /** @param {Scope | null} scope */
  function expect(scope) {
    if (!scope || expecting.has(scope)) return;
    expecting.add(scope);
    const arrival = nextArrival(scope);
    const { has_turn, is_live } = channel.askSync({ type: "has_turn", ...arrival });
    if (has_turn) turns.schedule(arrival, () => deliver(scope, arrival));
    // The agent is left waiting for input that there is none of, and the verdict is to say so.
    else if (is_live) process.once("beforeExit", () => stream.isPaused() || stream.readableEnded || step(scope));
  }

  /**
   * @param {Scope} scope
   * @param {import("../turns.js").Event} arrival
   */
  function deliver(scope, arrival) {
    turns.take(arrival);
    const reply = step(scope);
    const piece = unwrap(reply);
    // What a listener throws is an uncaught exception, as it is for real input.
    process.nextTick(scopes.using, scope, () => {
      terminal.state.isTypingSecret = reply.is_secret;
      stream.push(piece);
      if (reply.is_secret) terminal.endSecret();
      expecting.delete(scope);
      if (piece !== null) expect(scope);
    });
  }

  watchReaders(stream, expect);
  const self = () => stream;
  Object.assign(stream, { fd: 0, ref: self, unref: self });
  const setRawMode = (/** @type {boolean} */ isRaw) => Object.assign(stream, { isRaw });
  return terminal.state.hasKeyboard ? Object.assign(stream, { isTTY: true, isRaw: false, setRawMode }) : stream;
}

/**
 * Records or replays a read that blocks.
 * @param {Scope} scope
 * @param {() => Buffer | string} perform
 * @returns {Buffer | string}
 */
function readSync(scope, perform) {
  if (settings.is_replay) return unwrap(step(scope));
  try {
    const piece = scopes.muted(perform);
    step(scope, outcomeOf(piece));
    return piece;
  } catch (error) {
    step(scope, { error: values.encodeError(error) });
    throw error;
  }
}

function hookWholeReads() {
  /**
   * @param {Buffer | string} whole
   * @param {any} options
   */
  function decode(whole, options) {
    const encoding = typeof options === "string" ? options : options?.encoding;
    return encoding ? Buffer.from(whole).toString(encoding) : Buffer.from(whole);
  }
  intercept(fs, "readFileSync", (original, receiver, args) => {
    const scope = STDIN_NAMES.includes(args[0]) && scopes.current();
    if (!scope) return Reflect.apply(original, receiver, args);
    return decode(
      readSync(scope, () => original(args[0])),
      args[1],
    );
  });
  intercept(fs.promises, "readFile", (original, receiver, args) => {
    const scope = args[0] === STDIN_NAMES[1] && scopes.current();
    if (!scope) return Reflect.apply(original, receiver, args);
    return process.stdin.toArray().then((pieces) => decode(Buffer.concat(pieces), args[1]));
  });
}

/**
 * @param {Scope} scope
 * @param {Function} original
 * @param {any[]} args Those of `fs.readSync`.
 */
function readInto(scope, original, args) {
  const [, view, third] = args;
  const offset = (typeof third === "number" ? third : third?.offset) ?? 0;
  const target = () => Buffer.from(view.buffer, view.byteOffset, view.byteLength).subarray(offset);
  const piece = readSync(scope, () => {
    const size = original(...args);
    return target().subarray(0, size);
  });
  return Buffer.from(piece).copy(target());
}

module.exports = { install };
