"use strict";
/** The terminal, whose presence and size decide how a program lays out its output and reads its input. */

const tty = require("node:tty");
const { stripVTControlCharacters } = require("node:util");
const callers = require("./callers.js");
const { intercept, observe } = require("./intercept.js");
const reads = require("./reads.js");

/** @typedef {[columns: number, rows: number] | null} Size */

const METHODS = "clearLine clearScreenDown cursorTo getColorDepth getWindowSize hasColors moveCursor".split(" ");
const SECRET_PROMPT =
  /(pass(word|phrase|code)|secret|(api|private).?key|(access|auth|api).?token|\bpin)\b[^\n]{0,60}$/i;
// eslint-disable-next-line no-control-regex
const CURSOR_UP = /\x1b\[(\d+)A(?:\x1b\[[?\d]*[Ghl])*$/;
const PROMPT_LENGTH = 500;

const state = {
  /** Whether stdin is a terminal, or was when it was recorded. */
  hasKeyboard: false,
  isTypingSecret: false,
};
let hasJustTypedSecret = false;
let latestOutput = "";

function install() {
  const outputs = [() => null, () => process.stdout, () => process.stderr];
  /** @type {Size[]} */
  const live = outputs.map((output, fd) => (tty.isatty(fd) ? (output()?.getWindowSize() ?? [0, 0]) : null));
  const sizes = reads.readOnce("terminal", live);
  state.hasKeyboard = Boolean(sizes[0]);
  if (state.hasKeyboard) watchPrompts(process.stdout, process.stderr);
  if (sizes === live) return;
  imitate(process.stdout, sizes[1]);
  imitate(process.stderr, sizes[2]);
  intercept(tty, "isatty", (original, _, [fd]) => (fd in sizes ? Boolean(sizes[fd]) : original(fd)));
}

/**
 * @param {any} stream
 * @param {Size} size
 */
function imitate(stream, size) {
  if (!size && !stream.isTTY) return;
  const [columns, rows] = size ?? [];
  const methods = METHODS.map((name) => [name, size ? Reflect.get(tty.WriteStream.prototype, name) : undefined]);
  Object.assign(stream, { isTTY: size ? true : undefined, columns, rows }, Object.fromEntries(methods));
}

/** @param {NodeJS.WriteStream[]} streams */
function watchPrompts(...streams) {
  for (const stream of streams) {
    observe(stream, "write", ([chunk]) => {
      latestOutput = (latestOutput + String(chunk).slice(-PROMPT_LENGTH)).slice(-PROMPT_LENGTH);
    });
  }
}

/** Returns whether the cursor's line asks for a secret. Node has no one function that does, as Python has. */
function asksForSecret() {
  const lines = latestOutput.split("\n");
  // A prompt may print a hint beneath itself, and move back up.
  const linesUp = Number(CURSOR_UP.exec(lines.at(-1) ?? "")?.[1] ?? 0);
  const text = stripVTControlCharacters(lines.slice(0, lines.length - linesUp).join("\n")).trimEnd();
  const prompt = text.slice(text.lastIndexOf("\n") + 1);
  return SECRET_PROMPT.test(prompt) && !/\by(es)?\/no?\b/i.test(prompt);
}

/** Called when the agent has been given the end of a secret. A prompt may draw its mask again before it returns. */
function endSecret() {
  [state.isTypingSecret, hasJustTypedSecret] = [false, true];
  queueMicrotask(() => process.nextTick(() => (hasJustTypedSecret = false)));
}

/** Returns whether what is being printed may be a secret's echo or mask, which is neither recorded nor compared. */
function isEchoingSecret() {
  const isLibrary = () => callers.stack().find((module) => module.code !== "node")?.code !== "own";
  return state.isTypingSecret || (hasJustTypedSecret && isLibrary());
}

module.exports = { asksForSecret, endSecret, install, isEchoingSecret, state };
