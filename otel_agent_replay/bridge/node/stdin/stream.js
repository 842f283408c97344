"use strict";
/**
 * `process.stdin`. Each piece arrives in its turn, and is a step.
 *
 * At a raw terminal a piece is a keystroke, and the step is the whole line, so that it can be read and redacted.
 */

const { Readable } = require("node:stream");
const { unwrap } = require("../calls.js");
const channel = require("../channel.js");
const { intercept, listener, observe } = require("../intercept.js");
const reads = require("../reads.js");
const scopes = require("../scope.js");
const terminal = require("../terminal.js");
const turns = require("../turns.js");
const { outcomeOf, peek, step } = require("./steps.js");

/** @typedef {import("../scope.js").Scope} Scope */

// eslint-disable-next-line no-control-regex
const [END_OF_LINE, CONTROL_KEY] = [/[\r\n\x03\x04]/, /^(?!\x1b\[200~)[\0-\x1f]/]; // That sequence starts a paste.
/** @type {Map<Scope, Buffer>} What has been typed of each reader's unfinished line. */
const lines = new Map();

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
  const onListener = listener((name) => name === "readable" && onStart());
  observe(stream, "resume", onStart);
  stream.on("newListener", onListener);
}

/**
 * Records a piece's size if it leaves its line unfinished, and otherwise 0.
 * @param {Scope} scope
 */
function readKeystroke(scope, size = 0) {
  return terminal.state.hasKeyboard ? reads.read("keystroke", { inside: scope.inside, site: "" }, size) : 0;
}

/**
 * @param {Scope} scope
 * @param {Buffer} piece
 */
function extendLine(scope, piece) {
  lines.set(scope, Buffer.concat([lines.get(scope) ?? Buffer.alloc(0), piece]));
}

/** @param {Scope} scope */
function takeLine(scope) {
  const line = lines.get(scope);
  lines.delete(scope);
  return line;
}

/**
 * A single key may be a whole answer, so a line also ends when the agent stops listening for keys.
 * @param {Readable} stream
 */
function endLinesWithRawMode(stream) {
  const endLine = (/** @type {Scope | null} */ scope) => {
    const line = scope && takeLine(scope);
    if (line) step(scope, outcomeOf(line));
  };
  const endAll = listener(() => [...lines.keys()].forEach(endLine));
  observe(stream, "setRawMode", ([isRaw]) => isRaw || endLine(scopes.current()));
  process.prependListener("exit", endAll);
}

/** @param {NodeJS.ReadStream} stream */
function recordStream(stream) {
  let reader = scopes.current();
  let secret = "";
  watchReaders(stream, (scope) => (reader = scope));
  intercept(stream, "push", (original, receiver, args) => {
    const piece = args[0];
    if (!reader) return Reflect.apply(original, receiver, args);
    const startsText = piece && !lines.has(reader) && !CONTROL_KEY.test(piece);
    const isSecret = terminal.state.isTypingSecret || (startsText && terminal.asksForSecret());
    terminal.state.isTypingSecret = isSecret;
    if (isSecret) secret += piece ?? "\x04";
    const end = secret.search(END_OF_LINE);
    if (!isSecret) recordPiece(reader, piece, stream.isRaw);
    else if (end >= 0) {
      arrive(reader);
      step(reader, { secret: secret.slice(0, end), value: secret.slice(end) });
      secret = "";
    }
    try {
      return scopes.using(reader, () => Reflect.apply(original, receiver, args));
    } finally {
      if (isSecret && end >= 0) terminal.endSecret();
    }
  });
  if (terminal.state.hasKeyboard) endLinesWithRawMode(stream);
  return stream;
}

/** @param {Scope} scope */
function arrive(scope, keystrokeSize = 0) {
  turns.take(turns.next(scope, "stdin"));
  readKeystroke(scope, keystrokeSize);
}

/**
 * @param {Scope} scope
 * @param {Buffer | null} piece
 * @param {boolean} isRaw
 */
function recordPiece(scope, piece, isRaw) {
  const isKeystroke = piece && isRaw && !END_OF_LINE.test(String(piece));
  arrive(scope, isKeystroke ? piece.length : 0);
  if (piece) extendLine(scope, piece);
  if (isKeystroke) return;
  step(scope, outcomeOf(takeLine(scope) ?? null));
}

/**
 * Returns the piece whose turn it is.
 * @param {Scope} scope
 * @returns {{ piece: Buffer | null, isSecret?: boolean }}
 */
function replayPiece(scope) {
  const [start, size] = [lines.get(scope)?.length ?? 0, readKeystroke(scope)];
  if (size) {
    const piece = peek(scope).subarray(start, start + size);
    extendLine(scope, piece);
    return { piece };
  }
  takeLine(scope);
  const reply = step(scope);
  const whole = unwrap(reply);
  return { piece: whole === null ? null : Buffer.from(whole).subarray(start), isSecret: reply.is_secret };
}

function replayedStream() {
  const stream = new Readable({ read: () => expect(scopes.current()) });
  /** @type {WeakSet<Scope>} */
  const expecting = new WeakSet();

  /** @param {Scope | null} scope */
  function expect(scope) {
    if (!scope || expecting.has(scope)) return;
    expecting.add(scope);
    const arrival = turns.next(scope, "stdin");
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
    const { piece, isSecret = false } = replayPiece(scope);
    // What a listener throws is an uncaught exception, as it is for real input.
    process.nextTick(scopes.using, scope, () => {
      terminal.state.isTypingSecret = isSecret;
      stream.push(piece);
      if (isSecret) terminal.endSecret();
      expecting.delete(scope);
      if (piece !== null) expect(scope);
    });
  }

  watchReaders(stream, expect);
  const self = () => stream;
  Object.assign(stream, { fd: 0, ref: self, unref: self });
  if (!terminal.state.hasKeyboard) return stream;
  const setRawMode = (/** @type {boolean} */ isRaw) => Object.assign(stream, { isRaw });
  endLinesWithRawMode(Object.assign(stream, { isTTY: true, isRaw: false, setRawMode }));
  return stream;
}

module.exports = { recordStream, replayedStream };
