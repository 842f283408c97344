"use strict";
/** The terminal, whose presence and size decide how a program lays out its output and reads its input. */

const tty = require("node:tty");
const { stripVTControlCharacters } = require("node:util");
const { intercept } = require("./intercept.js");
const reads = require("./reads.js");

/** @typedef {[columns: number, rows: number] | null} Size */

const METHODS = "clearLine clearScreenDown cursorTo getColorDepth getWindowSize hasColors moveCursor".split(" ");
const SECRET_PROMPT =
  /(pass(word|phrase|code)|secret|(api|private).?key|(access|auth|api).?token|\bpin)\b[^\n]{0,60}$/i;
const PROMPT_LENGTH = 500;

const state = {
  /** Whether stdin is a terminal, or was when it was recorded. */
  hasKeyboard: false,
  /** While this is set, what is printed may be a secret's echo, and is neither recorded nor compared. */
  isTypingSecret: false,
};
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
    intercept(stream, "write", (original, receiver, args) => {
      latestOutput = (latestOutput + String(args[0]).slice(-PROMPT_LENGTH)).slice(-PROMPT_LENGTH);
      return Reflect.apply(original, receiver, args);
    });
  }
}

/** Returns whether the last line on the terminal asks for a secret. Node has no one function for that, as Python has. */
function asksForSecret() {
  return SECRET_PROMPT.test(stripVTControlCharacters(latestOutput).trimEnd());
}

module.exports = { asksForSecret, install, state };
