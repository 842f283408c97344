"use strict";
/**
 * The ids of `uuid` and `nanoid`, also in the copies that frameworks carry.
 *
 * These draw entropy for many ids at once, so the hook is on the function that returns one. It is private to its
 * module, or exported for good, and can be replaced only in the source.
 */

const { crc32 } = require("node:zlib");
const { wrap } = require("./intercept.js");
const reads = require("./reads.js");
const scopes = require("./scope.js");
const { editSources } = require("./sources.js");

const WRAPPERS_KEY = "otr.id-packages";
// An id that is longer than a UUID is more likely a key, and is treated as other entropy is.
const MAX_ID_LENGTH = 36;

/** @type {[file: RegExp, functions: Record<string, keyof typeof WRAPPERS>][]} */
const MODULES = [
  [/\/node_modules\/(.*\/)?uuid\/(.*\/)?rng\.[cm]?js$/, { rng: "bytes" }],
  [/\/node_modules\/@lukeed\/uuid\/(dist|secure)\/index\.m?js$/, { v4: "id" }],
  [/\/node_modules\/nanoid\/index\.c?js$/, { nanoid: "id", customAlphabet: "idFactory" }],
];

const WRAPPERS = {
  /** @param {() => Uint8Array} generate */
  bytes: (generate) =>
    wrap(generate, function hook(original) {
      const place = reads.locate(hook);
      const bytes = scopes.muted(() => original());
      bytes.set(Buffer.from(reads.read("random.uuid", place, Buffer.from(bytes).toString("hex")), "hex"));
      return bytes;
    }),

  /**
   * The source names the length and the alphabet, so that changed ones are not answered with the old ids.
   * @param {(...args: any[]) => string} generate
   */
  id: (generate, alphabet = "") =>
    wrap(generate, function hook(original, _, args) {
      const id = scopes.muted(() => original(...args));
      if (id.length > MAX_ID_LENGTH) return original(...args);
      return reads.read(`random.id ${id.length} ${crc32(alphabet)}`, reads.locate(hook), id);
    }),

  /** @param {(alphabet: string, size?: number) => () => string} create */
  idFactory: (create) => wrap(create, (original, _, args) => WRAPPERS.id(original(...args), String(args[0]))),
};

function install() {
  Object.defineProperty(globalThis, Symbol.for(WRAPPERS_KEY), { value: WRAPPERS });
  editSources((file) => {
    const functions = MODULES.find(([pattern]) => pattern.test(file))?.[1];
    return functions && ((source) => Object.entries(functions).reduce(withWrapper, source));
  });
}

/**
 * Returns the source with a function wrapped before anything can export it, and with every line in its place.
 * @param {string} source
 * @param {[string, string]} function_ Its name, and that of its wrapper.
 */
function withWrapper(source, [name, wrapper]) {
  const wrapping = `globalThis[Symbol.for("${WRAPPERS_KEY}")].${wrapper}`;
  if (new RegExp(`^(export (default )?)?function ${name}\\(`, "m").test(source)) {
    return source.replace(/^(["']use strict["'];)?/, `$& ${name} = ${wrapping}(${name});`);
  }
  const assignment = new RegExp(`^let ${name} = `, "m");
  return source.replace(
    assignment,
    `let ${name} = ${wrapping}((...args) => ${name}Original(...args)), ${name}Original = `,
  );
}

module.exports = { install };
