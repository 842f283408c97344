"use strict";
/**
 * Agent frameworks, whose tools and agents become steps with no change to the agent.
 *
 * An ES module's exports cannot be replaced from outside. So a line is added to the source of the module that declares
 * a function or a class. Builds name their files differently, and so that module is found by the declaration.
 */

const { pathToFileURL } = require("node:url");
const channel = require("../channel.js");
const { interceptLoader } = require("../intercept.js");
const { editSources } = require("../sources.js");

/**
 * @typedef {object} Patch
 * @property {string} entry A module of the package. Once it has been imported, the patch must have been applied.
 * @property {string} name A function or a class at the top level of any of the package's modules.
 * @property {(original: any) => Function | void} apply Changes it, or returns its replacement.
 * @property {boolean} [isOptional] Some supported versions lack it.
 */

/** @type {Patch[]} */
const PATCHES = ["langchain", "mastra", "openai-agents", "vercel"].flatMap(
  (name) => require(`../frameworks/${name}.js`).PATCHES,
);
const KEY = "otr.frameworks";
const PATCHER = `globalThis[Symbol.for("${KEY}")]`;
const PACKAGE = /^(.*\/node_modules\/((?:@[^/]+\/)?[^/]+))\/.*\.[cm]?js$/;
/** @type {Map<string, string>} The specifier of each entry, by its URL. */
const entries = new Map();
/** @type {Set<string>} Each is a package's directory and a patch's position. */
const applied = new Set();

function install() {
  Object.defineProperty(globalThis, Symbol.for(KEY), { value: { apply, check } });
  interceptLoader("resolve", (nextResolve, _, [specifier, context]) => {
    const resolved = nextResolve(specifier, context);
    if (PATCHES.some(({ entry }) => entry === specifier)) entries.set(resolved.url, specifier);
    return resolved;
  });
  editSources((file) => {
    const [, directory, name] = PACKAGE.exec(file) ?? [];
    const patches = PATCHES.filter(({ entry }) => `${entry}/`.startsWith(`${name}/`));
    if (!patches.length) return undefined;
    const entry = entries.get(pathToFileURL(file).href);
    return (source) => [source, ...linesFor(source, directory, patches, entry)].join("\n;");
  });
}

/**
 * @param {string} source
 * @param {string} directory
 * @param {Patch[]} patches
 * @param {string} [entry]
 */
function linesFor(source, directory, patches, entry) {
  const where = JSON.stringify(directory);
  const lines = patches
    .filter(({ name }) => declares(source, name))
    .map((patch) => {
      const args = [where, PATCHES.indexOf(patch), patch.name, 'typeof exports === "object" && exports'];
      return `${patch.name} = ${PATCHER}.apply(${args.join(", ")});`;
    });
  return entry ? [...lines, `${PATCHER}.check(${where}, ${JSON.stringify(entry)});`] : lines;
}

/**
 * @param {string} source
 * @param {string} name
 */
function declares(source, name) {
  const declaration = `^(export )?((async )?function ${name}\\(|class ${name} |(var|let) ${name} = class )`;
  return source.includes(` ${name}`) && new RegExp(declaration, "m").test(source);
}

/**
 * Returns what a module is to use in place of its own function or class.
 * @param {string} directory
 * @param {number} position
 * @param {Function} original
 * @param {object | false} exported The `exports` of a CommonJS module, which has copied the original by now.
 */
function apply(directory, position, original, exported) {
  try {
    const replacement = PATCHES[position].apply(original) ?? original;
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(exported))) {
      if (value === original) Reflect.set(Object(exported), name, replacement);
    }
    applied.add(`${directory} ${position}`);
    return replacement;
  } catch {
    return original; // `check` reports it.
  }
}

/**
 * Warns if a version of a framework lacks what is hooked. The tools then run in a replay, like any other code.
 * @param {string} directory
 * @param {string} entry
 */
function check(directory, entry) {
  const missed = PATCHES.filter(
    (patch, position) => patch.entry === entry && !patch.isOptional && !applied.has(`${directory} ${position}`),
  );
  if (!missed.length) return;
  const names = missed.map(({ name }) => name).join(" and ");
  const text = `the hook for ${entry} does not fit ${names} in the installed version`;
  channel.send({ type: "warn", text: `${text}, so some of its tools or agents are not steps.` });
}

module.exports = { install };
