"use strict";
/** Directories that the agent opens or enters. The native layer of `opendir` cannot be reached, so it is replaced. */

const fs = require("node:fs");
const path = require("node:path");
const { forAgent } = require("../guard.js");
const { intercept } = require("../intercept.js");
const { systemError } = require("../native.js");
const settings = require("../settings.js");
const { binding, run } = require("./binding.js");
const lookups = require("./lookups.js");
const state = require("./state.js");

/** @typedef {import("./binding.js").Use} Use */
/** @typedef {[string, number][]} Entries Each name with its type. */

const { opendirSync } = fs;
const { nextTick } = process;
// In the order of libuv's numbers, from 1.
const TYPES = ["File", "Directory", "SymbolicLink", "FIFO", "Socket", "CharacterDevice", "BlockDevice"];
const DIRECTORY = TYPES.indexOf("Directory") + 1;

function install() {
  intercept(fs, "opendirSync", (original, _, args) => opening(args[0], args[1])?.() ?? original(...args));
  intercept(fs.promises, "opendir", (original, receiver, args) => {
    const open = opening(args[0], args[1]);
    return open ? open(binding.kUsePromises) : original(...args);
  });
  intercept(fs, "opendir", (original, receiver, args) => {
    const open = typeof args.at(-1) === "function" && opening(args[0], args.length > 2 ? args[1] : undefined);
    return open ? open(Object.assign(new binding.FSReqCallback(), { oncomplete: args.at(-1) })) : original(...args);
  });
  hookWorkingDirectory();
}

/**
 * Returns the function that opens a directory, given what a native function takes to be asynchronous.
 * @param {any} given
 * @param {any} options
 */
function opening(given, options) {
  const location = state.plain(given);
  const use = state.useOf(location, "look");
  if (!use) return undefined;
  const answer = () => {
    const entries = list(use, String(location));
    if (!options?.recursive) return new /** @type {any} */ (fs.Dir)(handleFor(entries), location, options);
    for (const [name, type] of entries) {
      if (type !== DIRECTORY) continue;
      const inner = list({ ...use, path: path.join(use.path, name) }, path.join(String(location), name));
      for (const [innerName, innerType] of inner) entries.push([path.join(name, innerName), innerType]);
    }
    const flat = { ...options, recursive: false };
    return withOwnParents(new /** @type {any} */ (fs.Dir)(handleFor(entries), location, flat));
  };
  return (/** @type {unknown[]} */ ...form) => {
    const perform = () => withWording(answer, form.length || namesPathInErrors() ? { path: String(location) } : {});
    return run("opendir", { use, answer: perform }, form, perform);
  };
}

/**
 * @param {() => unknown} action
 * @param {{ path?: string }} paths What an error is to name.
 */
function withWording(action, paths) {
  try {
    return action();
  } catch (error) {
    const { errno = 0, code } = /** @type {NodeJS.ErrnoException} */ (error);
    if (errno < 0) throw systemError(errno, "opendir", paths);
    throw code?.startsWith("ERR_") ? forAgent(error) : error; // Node has refused the options.
  }
}

/** Only later versions of `opendirSync` do. */
function namesPathInErrors() {
  try {
    return !opendirSync("/dev/null");
  } catch (error) {
    return "path" in Object(error);
  }
}

/**
 * @param {Use} use
 * @param {string} location
 * @returns {Entries}
 */
function list(use, location) {
  const [names, types] = run("opendir", lookups.entries(use, location, "utf8", "opendir"), [], () => {
    const [directory, entries] = [opendirSync(location), /** @type {any[]} */ ([])];
    for (let entry; (entry = directory.readSync());) entries.push(entry);
    directory.closeSync();
    return [
      entries.map(({ name }) => name),
      entries.map((entry) => TYPES.findIndex((type) => entry[`is${type}`]()) + 1),
    ];
  });
  return names.map((/** @type {string} */ name, /** @type {number} */ position) => [name, types[position]]);
}

/**
 * Returns a stand-in for the native handle of a `Dir`.
 * @param {Entries} entries
 */
function handleFor(entries) {
  let position = 0;
  return {
    read(/** @type {string} */ encoding, /** @type {number} */ count, /** @type {any} */ request) {
      const batch = entries.slice(position, (position += count));
      const result = batch.length ? batch.flatMap(([name, type]) => [lookups.inEncoding(name, encoding), type]) : null;
      return request ? nextTick(request.oncomplete, null, result) : result;
    },
    close: (/** @type {any} */ request) => request && nextTick(request.oncomplete, null),
  };
}

/**
 * Makes a `Dir` whose names are relative paths give each entry its own name and parent.
 * @param {any} directory
 */
function withOwnParents(directory) {
  const fix = (/** @type {any} */ entry) => {
    if (!entry || !String(entry.name).includes(path.sep)) return entry;
    const parentPath = path.join(entry.parentPath, path.dirname(entry.name));
    return Object.assign(
      entry,
      { name: path.basename(entry.name), parentPath },
      Object.hasOwn(entry, "path") && { path: parentPath },
    );
  };
  intercept(directory, "readSync", (original) => fix(original.call(directory)));
  intercept(directory, "read", (original, _, [callback]) => {
    if (!callback) return original.call(directory).then(fix);
    return original.call(directory, (/** @type {any} */ error, /** @type {any} */ entry) =>
      callback(error, fix(entry)),
    );
  });
  intercept(directory, Symbol.asyncIterator, async function* (original) {
    for await (const entry of original.call(directory)) yield fix(entry);
  });
  return directory;
}

/** In a replay, the agent may enter a directory that is only in the recording or in the scratch layer. */
function hookWorkingDirectory() {
  let entered = { location: "", path: "" };
  intercept(process, "chdir", (original, receiver, [given]) => {
    const use = typeof given === "string" && state.useOf(given, "look");
    if (!use || !binding.existsSync(given) || !settings.is_replay) return original.call(receiver, given);
    const location = state.ask(use, ["enter"], "chdir", given);
    original.call(receiver, location);
    entered = { location, path: use.path };
  });
  if (!settings.is_replay) return;
  intercept(process, "cwd", (original, receiver) => {
    const real = original.call(receiver);
    return real === entered.location ? entered.path : real;
  });
}

module.exports = { install };
