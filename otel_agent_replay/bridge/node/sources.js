"use strict";
/** Edits a module's source as it is loaded, for the functions that cannot be replaced from outside. */

const { readFileSync } = require("node:fs");
const Module = require("node:module");
const { fileURLToPath } = require("node:url");
const { compileFunction } = require("node:vm");
const channel = require("./channel.js");
const { intercept, interceptLoader } = require("./intercept.js");
const scopes = require("./scope.js");

/** @typedef {(file: string) => ((source: string) => string) | undefined} Editor Returns a file's edit, if it has one. */

const EDITED = "\n// Edited by otr.";
const HAND_OVER = `return process.getBuiltinModule("module")._load(__filename, undefined, process.mainModule === module);`;
// By major version, the first release in which a load hook leaves imported CommonJS modules as they were.
/** @type {Record<number, number[]>} */
const FIXED_IN = { 22: [22, 3], 23: [Infinity, 0], 24: [11, 1], 25: [1, 0] };
const [MAJOR, MINOR, PATCH] = process.versions.node.split(".").map(Number);
const NEEDS_HAND_OVER = MAJOR in FIXED_IN && (MINOR - FIXED_IN[MAJOR][0] || PATCH - FIXED_IN[MAJOR][1]) < 0;
/** @type {Editor[]} */
const editors = [];

/** @param {Editor} editor */
function editSources(editor) {
  if (editors.push(editor) > 1) return;
  interceptLoader("load", load);
  // tsx compiles a CommonJS module without loading it.
  intercept(Module.prototype, "_compile", (original, module, [source, file, ...rest]) => {
    const real = String(source).startsWith(HAND_OVER) ? contentOf(file) : source;
    return original.call(module, edited(String(file), real), file, ...rest);
  });
}

/**
 * @param {string} file
 * @param {Module.ModuleSource} source
 */
function edited(file, source) {
  const edits = editors.flatMap((editor) => editor(file) ?? []);
  if (!edits.length || textOf(source).endsWith(EDITED)) return source;
  return channel.guarded(() => edits.reduce((text, edit) => edit(text), textOf(source)) + EDITED) ?? source;
}

/** @param {Module.ModuleSource} source */
function textOf(source) {
  return typeof source === "string" ? source : new TextDecoder().decode(source);
}

/** @type {import("./guard.js").Hook} */
function load(nextLoad, _, [url, context]) {
  if (!url.startsWith("file:")) return nextLoad(url, context);
  const file = fileURLToPath(url);
  let loaded;
  try {
    loaded = nextLoad(url, context);
  } catch (error) {
    // An older Node refuses the empty source with which an asynchronous hook leaves a module to the CommonJS loader.
    if (!/"source" from the "load" hook but got (undefined|null)/.test(Object(error).message)) throw error;
    const source = contentOf(file);
    return { ...handedOver(compiles(source) ? source : ""), shortCircuit: true };
  }
  if (!loaded.source) return loaded;
  const isImportedCommonJs = loaded.format === "commonjs" && [...context.conditions].includes("import");
  if (NEEDS_HAND_OVER && isImportedCommonJs && textOf(loaded.source) === contentOf(file)) {
    return handedOver(textOf(loaded.source));
  }
  // A newer Node has the CommonJS loader compile it, but only if its source is untouched.
  if (isImportedCommonJs && !NEEDS_HAND_OVER) return loaded;
  return { ...loaded, source: edited(file, loaded.source) };
}

/**
 * Returns a module that has the CommonJS loader run the real one, whose source only names the exports.
 *
 * Once there is a load hook, an older Node runs an imported CommonJS module with a lesser `require`.
 * @param {string} source
 */
function handedOver(source) {
  return { format: "commonjs", source: HAND_OVER + source.replace(/^#!/, "//") };
}

/** @param {string} file */
function contentOf(file) {
  return textOf(scopes.muted(() => readFileSync(file)));
}

/** @param {string} source */
function compiles(source) {
  try {
    return Boolean(compileFunction(source));
  } catch {
    return false;
  }
}

module.exports = { editSources };
