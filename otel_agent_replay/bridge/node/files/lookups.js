"use strict";
/** Operations that look at a path: its status, its existence, a directory's entries and a link's target. */

const { errno } = require("node:os").constants;
const { UV_DIRENT_DIR, UV_DIRENT_FILE, S_IFMT, S_IFDIR } = /** @type {any} */ (require("node:fs").constants);
const settings = require("../settings.js");
const { binding, interceptNative, originals } = require("./binding.js");
const state = require("./state.js");

/** @typedef {import("./binding.js").Operation} Operation */
/** @typedef {import("./binding.js").Use} Use */

const STATUS_FIELDS = binding.kFsStatsFieldsNumber;
const NOT_FOUND = { errno: -errno.ENOENT };

function install() {
  hook("stat", (use, args) => status(use, args, "stat"));
  hook("lstat", (use, args) => status(use, args, "lstat"));
  hook("access", (use, [path, mode]) => {
    if (mode != null && !(Number.isInteger(mode) && mode >= 0 && mode <= 7)) return undefined; // Node refuses it.
    return lookUp(use, ["access", mode ?? 0], "access", path);
  });
  hook("existsSync", exists);
  hook("readdir", (use, [path, encoding, withTypes]) => (withTypes ? entries : listing)(use, path, encoding));
  for (const name of ["readlink", "realpath"]) {
    hook(name, (use, [path, encoding]) =>
      lookUp(use, [name], name, path, {
        toRecord: (target) => ({ value: asText(target, encoding) }),
        fromRecord: (target) => inEncoding(target, encoding),
      }),
    );
  }
  interceptNative("internalModuleStat", (args) => {
    const use = state.useOf(args.at(-1), "look"); // Some versions pass a receiver first.
    return use && kindOfEntry(use);
  });
}

/**
 * @param {string} name
 * @param {(use: Use, args: any[]) => Operation | undefined} describe
 */
function hook(name, describe) {
  interceptNative(name, (args) => {
    const use = state.useOf(args[0], "look");
    return use && describe(use, args);
  });
}

/**
 * @param {Use} use
 * @param {[string, ...unknown[]]} call
 * @param {string} syscall
 * @param {unknown} path
 * @param {{ toRecord(value: any): object, fromRecord(value: any): any }} [codec]
 * @returns {Operation}
 */
function lookUp(use, call, syscall, path, codec) {
  if (!settings.is_replay) {
    return { use, done: (error, value) => state.report(use, call, error, () => codec?.toRecord(value) ?? {}) };
  }
  return {
    use,
    answer() {
      const recorded = state.ask(use, call, syscall, path);
      return codec?.fromRecord(recorded);
    },
  };
}

/**
 * @param {Use} use
 * @param {any[]} args
 * @param {"stat" | "lstat"} syscall
 * @returns {Operation}
 */
function status(use, [path, isBigInt, , mustExist], syscall) {
  const { answer, done } = lookUp(use, ["status", syscall === "stat"], syscall, path, {
    toRecord: (fields) => ({ value: Array.from(fields.subarray(0, STATUS_FIELDS), Number) }),
    fromRecord(fields) {
      binding.statValues.set(fields); // `realpath` looks there.
      return isBigInt ? BigInt64Array.from(fields, BigInt) : Float64Array.from(fields);
    },
  });
  if (!answer) return { use, done: (error, fields) => done?.(error ?? (fields ? null : NOT_FOUND), fields) };
  return { use, answer: mustExist === false ? () => unlessMissing(answer) : answer };
}

/** @param {() => any} answer */
function unlessMissing(answer) {
  try {
    return answer();
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes(/** @type {any} */ (error).code)) return undefined;
    throw error;
  }
}

/**
 * @param {Use} use
 * @returns {Operation}
 */
function exists(use) {
  const { answer, done } = lookUp(use, ["access", 0], "access", use.path);
  if (!answer) return { use, done: (_, isThere) => done?.(isThere ? null : NOT_FOUND, undefined) };
  return { use, answer: () => attempt(() => (answer(), true), false) };
}

/**
 * A recursive listing asks this of each entry, and so does the module loader. It returns 1 for a directory.
 * @param {Use} use
 * @returns {Operation}
 */
function kindOfEntry(use) {
  const { answer, done } = status(use, [use.path, false], "stat");
  if (answer) return { use, answer: () => attempt(() => Number((answer()[1] & S_IFMT) === S_IFDIR), NOT_FOUND.errno) };
  return {
    use,
    done: () =>
      done?.(
        null,
        attempt(() => originals.stat(use.path, false, undefined, true), undefined),
      ),
  };
}

/**
 * @template T
 * @param {() => T} action
 * @param {T} ifFailed
 */
function attempt(action, ifFailed) {
  try {
    return action();
  } catch {
    return ifFailed;
  }
}

/**
 * @param {Use} use
 * @param {unknown} path
 * @param {any} encoding
 */
function listing(use, path, encoding) {
  return lookUp(use, ["listing"], "scandir", path, {
    toRecord: (names) => ({ value: names.map((/** @type {any} */ name) => asText(name, encoding)) }),
    fromRecord: (names) => names.map((/** @type {string} */ name) => inEncoding(name, encoding)),
  });
}

/**
 * The native result is the names, and their types.
 * @param {Use} use
 * @param {unknown} path
 * @param {any} encoding
 * @param {string} [syscall]
 */
function entries(use, path, encoding, syscall = "scandir") {
  return lookUp(use, ["entries"], syscall, path, {
    toRecord(/** @type {[any[], number[]]} */ [names, types]) {
      const pairs = names.map((name, position) => /** @type {const} */ ([asText(name, encoding), types[position]]));
      return {
        value: pairs.map(([name, type]) => (type === UV_DIRENT_DIR ? `${name}/` : name)),
        types: Object.fromEntries(pairs.filter(([, type]) => type !== UV_DIRENT_DIR && type !== UV_DIRENT_FILE)),
      };
    },
    fromRecord: (/** @type {[string[], Record<string, number>]} */ [names, types]) => [
      names.map((name) => inEncoding(name.replace(/\/$/, ""), encoding)),
      names.map((name) =>
        name.endsWith("/") ? UV_DIRENT_DIR : Object.hasOwn(types, name) ? types[name] : UV_DIRENT_FILE,
      ),
    ],
  });
}

/**
 * @param {any} name
 * @param {any} encoding
 */
function asText(name, encoding) {
  return Buffer.from(name, encoding ?? undefined).toString();
}

/**
 * @param {string} name
 * @param {any} encoding
 */
function inEncoding(name, encoding) {
  return encoding === "buffer" ? Buffer.from(name) : Buffer.from(name).toString(encoding ?? undefined);
}

module.exports = { asText, attempt, entries, inEncoding, install, status };
