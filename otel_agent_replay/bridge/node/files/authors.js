"use strict";
/** Decides on whose behalf a file is used. */

const callers = require("../callers.js");

/**
 * "" for the agent's own code, a library's name, or null for loggers and loaders, whose work is no part of the run.
 * @typedef {string | null} Author
 */

// These only offer `fs` in another form.
const WRAPPERS = new Set("fs-extra graceful-fs jsonfile make-dir mkdirp mz rimraf thenify universalify".split(" "));
const LOADER = /^node:internal\/(modules|source_map)\//;

/** @type {Author | undefined} */
let inherited;

/** Returns the author of the operation that is starting, or undefined if Node is loading a module. */
function current() {
  /** @type {Author | undefined} */
  let wrapper;
  for (const { code, name } of callers.stack()) {
    if (code === "node") {
      if (LOADER.test(name)) return wrapper;
    } else if (WRAPPERS.has(name)) {
      wrapper = name;
    } else if (code === "housekeeping" || callers.isLogging()) {
      return null;
    } else {
      return code === "own" ? "" : name;
    }
  }
  return inherited === undefined ? (wrapper ?? "") : inherited;
}

/** Returns whether a module other than the main one is being evaluated, as one that reads its settings is. */
function isImporting() {
  const stack = callers.stack();
  const outermost = stack[stack.findIndex(({ name }) => LOADER.test(name)) - 1];
  return outermost?.code === "own" && outermost.file !== process.argv[1];
}

/**
 * Calls a function that continues an author's work, whose frames are no longer on the stack.
 * @template T
 * @param {Author | undefined} author
 * @param {() => T} action
 */
function continuing(author, action) {
  const previous = inherited;
  inherited = author;
  try {
    return action();
  } finally {
    inherited = previous;
  }
}

module.exports = { continuing, current, isImporting };
