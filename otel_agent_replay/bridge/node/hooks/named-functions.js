"use strict";
/**
 * The functions that `--tool MODULE:FUNCTION` names.
 *
 * A module may use its function before its last line has run. So the declaration is renamed where it stands, and a
 * wrapper with its name is declared just before it, on the same line.
 */

const path = require("node:path");
const channel = require("../channel.js");
const { callTool, callToolSync, parametersOf } = require("../frameworks/tools.js");
const { listener, wrap } = require("../intercept.js");
const settings = require("../settings.js");
const { editSources } = require("../sources.js");

const KEY = "otr.callNamedFunction";
// At the start of a line or, in what tsx makes of a module, straight after the previous statement.
const STATEMENT = String.raw`(?<=(?:^|[;}])(?:export (?:default )?)?)`;
const FUNCTION_VALUE = String.raw`(?=\s*(?::[^=\n]+)?=\s*(?:async\b|function\b|[(<]|[\w$]+\s*=>|__name\())`;
const unfound = new Set(settings.tools);

function install() {
  if (settings.has_entries) warn("--entry is for Python. A Node agent's run is its whole command, or a request to it.");
  if (!unfound.size) return;
  Object.defineProperty(globalThis, Symbol.for(KEY), { value: call });
  editSources((file) => (toolsIn(file).length ? (source) => toolsIn(file).reduce(withWrapper, source) : undefined));
  process.on("exit", listener(warnOfUnfound));
}

function warnOfUnfound() {
  const rule = "one `function` or `const` at the top level of a module that the agent loads";
  for (const tool of unfound) warn(`${tool.join(":")} was not found, so it is not a tool. --tool takes ${rule}.`);
}

/** @param {string} text */
function warn(text) {
  channel.send({ type: "warn", text });
}

/** @param {string} file A module is named by the end of its path, with dots for slashes, and perhaps no suffix. */
function toolsIn(file) {
  if (file.includes("/node_modules/")) return [];
  const names = [file, file.slice(0, file.length - path.extname(file).length)];
  return settings.tools.filter(([module]) => names.some((name) => name.replaceAll("/", ".").endsWith(`.${module}`)));
}

/**
 * @param {string} source
 * @param {[string, string]} tool
 */
function withWrapper(source, tool) {
  const [name, renamed] = [tool[1], `${tool[1]}$otr`];
  const forms = String.raw`((?:async )?function\s?\*?\s*)\b${name}(?=\s*[(<])|(const|let|var) ${name}${FUNCTION_VALUE}`;
  const declaration = new RegExp(`${STATEMENT}(?:${forms})`, "gm");
  if (!/^\w+$/.test(name) || source.includes(renamed) || source.match(declaration)?.length !== 1) return source;
  unfound.delete(tool);
  const wrapper = `function ${name}(...args) { return globalThis[Symbol.for("${KEY}")]("${name}", ${renamed}, this, args); }`;
  return source.replace(declaration, (_, start, keyword) =>
    keyword ? `${keyword} ${name} = ${wrapper}, ${renamed}` : `${wrapper} ${start}${renamed}`,
  );
}

/**
 * @param {string} name
 * @param {Function} body
 * @param {unknown} receiver
 * @param {unknown[]} args
 */
function call(name, body, receiver, args) {
  const describe = () => ({ name, input: inputOf(body, args), takesContext: false });
  const kind = Reflect.get(body, Symbol.toStringTag);
  const hooked = wrap(body, (original) => {
    const perform = () => Reflect.apply(original, receiver, args);
    if (!kind?.startsWith("Async")) return callToolSync(describe, perform);
    return callTool(describe, perform, () => kind === "AsyncGeneratorFunction");
  });
  return Reflect.apply(hooked, receiver, args);
}

/**
 * Returns the arguments by name. A function that takes one object gets the model's arguments in it.
 * @param {Function} body
 * @param {any[]} args
 */
function inputOf(body, args) {
  const parameters = parametersOf(body);
  // A caller such as `map` passes more than is declared.
  const takesAll = parameters.at(-1)?.startsWith("...") || /\barguments\b/.test(String(body));
  const taken = takesAll ? args : args.slice(0, parameters.length);
  if (taken.length === 1 && taken[0]?.constructor === Object) return taken[0];
  const nameAt = (/** @type {number} */ position) =>
    /^[\w$]+$/.exec(parameters[position] ?? "")?.[0] ?? `arg${position}`;
  return Object.fromEntries(taken.map((value, position) => [nameAt(position), value]));
}

module.exports = { install };
