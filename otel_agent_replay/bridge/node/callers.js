"use strict";
/** Distinguishes the agent's own code from libraries, and names call sites, by inspecting the stack. */

const { findSourceMap } = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const vm = require("node:vm");
const settings = require("./settings.js");

/**
 * Whose code a frame is running.
 * - `transport` moves bytes. What it reads never reaches a prompt, and a replay bypasses most of it.
 * - `housekeeping` reads values for its own use: loggers, telemetry and loaders.
 * - `node` is Node itself.
 * - `transparent` acts for its caller: the preload, built-in functions, and libraries that only fetch or hold values.
 * @typedef {"own" | "library" | "transport" | "housekeeping" | "node" | "transparent"} Code
 */

/**
 * @typedef {object} Module
 * @property {Code} code
 * @property {string} file Its absolute path, or Node's name for it.
 * @property {string} name The package's name or, for the agent's own code, the path from the project's directory.
 */

/** @typedef {Module & { frame?: NodeJS.CallSite }} Caller */

/** @param {string} names Separated by white space. A name that ends in `/` stands for a whole scope. */
function packageSet(names) {
  const listed = new Set(names.trim().split(/\s+/));
  return (/** @type {string} */ name) => listed.has(name) || listed.has(name.slice(0, name.indexOf("/") + 1));
}

const isTransport = packageSet("@grpc/ agent-base agentkeepalive follow-redirects node-fetch undici ws");
// Logs are not part of what the agent does, and their lines carry times that no replay repeats.
const isLogger = packageSet(`
  @dotenvx/ @opentelemetry/ bunyan consola debug dotenv log4js loglevel logform pino pino-pretty roarr sonic-boom
  thread-stream tslog winston winston-transport
`);
const isHousekeeping = packageSet(`
  @babel/ @posthog/ @sentry/ @swc-node/ dd-trace dotenv-expand dotenv-flow esbuild jiti posthog-node ts-node tsx
`);
const isValueLibrary = packageSet(`
  @date-fns/ @faker-js/ @js-temporal/ @lukeed/ @paralleldrive/ @t3-oss/ convict date-fns dayjs env-var envalid lodash
  lodash-es luxon moment moment-timezone nanoid short-uuid std-env ulid uuid valibot znv zod
`);

const PRELOAD_DIRECTORY = __dirname + path.sep;
const PACKAGE = /^.*\/node_modules\/((?:@[^/]+\/)?[^/]+)\//;
// Each frame costs time, so the stack is first taken short: a hook's guard, and its caller.
const DEPTHS = [3, 12, 64];
/** @type {Module} */
const NOBODY = { code: "node", file: "", name: "" };
/** @type {Map<string | null | undefined, Module>} */
const modules = new Map();

/**
 * Returns the frames beneath a function. It has an `Error` of its own, so that the agent's is left as it is.
 * @type {(above: Function, depth: number) => NodeJS.CallSite[]}
 */
const framesBeneath = vm.runInNewContext(`
  Error.prepareStackTrace = (_, frames) => frames;
  const RealError = Error;
  (above, depth) => {
    const holder = {};
    RealError.stackTraceLimit = depth;
    RealError.captureStackTrace(holder, above);
    return holder.stack;
  }
`);

/**
 * @param {string} location A file's path or URL, as a frame gives it.
 * @returns {Module}
 */
function classify(location) {
  const file = location.startsWith("file:///") ? fileURLToPath(location) : location.replace(/\?.*/, "");
  if (!file || file === "node:internal/util" || file.startsWith(PRELOAD_DIRECTORY)) {
    return { code: "transparent", file, name: "" };
  }
  if (file.startsWith("node:")) return { code: "node", file, name: file };
  const name = PACKAGE.exec(file)?.[1];
  if (name === undefined) {
    return { code: "own", file, name: path.isAbsolute(file) ? path.relative(settings.root, file) : file };
  }
  return { code: codeOfPackage(name), file, name };
}

/**
 * @param {string} name
 * @returns {Code}
 */
function codeOfPackage(name) {
  if (settings.packages.includes(name)) return "own";
  if (isTransport(name)) return "transport";
  if (isLogger(name) || isHousekeeping(name)) return "housekeeping";
  return isValueLibrary(name) ? "transparent" : "library";
}

/** @param {string} file */
function isOwn(file) {
  return classify(file).code === "own";
}

/** @param {NodeJS.CallSite} frame */
function moduleOf(frame) {
  const location = frame.getFileName();
  let module = modules.get(location);
  if (!module) modules.set(location, (module = classify(location ?? "")));
  return module;
}

/**
 * Returns the nearest frame that is not transparent.
 * @param {Function} [above] The hook that is running. Naming it saves looking at the preload's frames.
 * @returns {Caller}
 */
function caller(above = caller) {
  for (const depth of DEPTHS) {
    const frames = framesBeneath(above, depth);
    for (let position = 0; position < frames.length; position++) {
      const { code, file, name } = moduleOf(frames[position]);
      if (code !== "transparent") return { code, file, name, frame: frames[position] };
    }
    if (frames.length < depth) break;
  }
  return NOBODY;
}

/** Returns the modules on the stack, innermost first, apart from the preload and built-in functions. */
function stack() {
  return Array.from(framesBeneath(stack, DEPTHS[2]), moduleOf).filter((module) => module.name);
}

/** Returns whether a logging library is anywhere on the stack, even beyond a handler of the agent's own. */
function isLogging() {
  // OpenTelemetry's other packages call the agent's ordinary code.
  const writesLogs = (/** @type {Module} */ { code, file, name }) =>
    code === "housekeeping" &&
    isLogger(name) &&
    (!name.startsWith("@opentelemetry/") || /\/Console\w+\.js$/.test(file));
  return stack().some(writesLogs);
}

/**
 * Returns the fields of a message that name a call site.
 *
 * A library's site is its function, which survives an upgrade. The agent's own is a path and a line, of which the
 * bridge's `site_of` keeps the file's name and a checksum of the line's text, so that it survives edits and moves.
 * @param {Caller} caller
 * @returns {{ site: string, is_own: boolean, line?: number }}
 */
function siteOf({ code, file, name, frame }) {
  if (code !== "own" || !frame) {
    return { site: `${name}:${frame?.getFunctionName() ?? path.parse(file).name}`, is_own: false };
  }
  return { site: file, is_own: true, line: sourceLine(file, frame) };
}

/**
 * Returns a frame's line in the file on disk. A loader such as tsx runs other text under that file's name.
 * @param {string} file
 * @param {NodeJS.CallSite} frame
 */
function sourceLine(file, frame) {
  const line = frame.getLineNumber() ?? 0;
  if (!process.sourceMapsEnabled) return line;
  const origin = findSourceMap(frame.getFileName() ?? "")?.findOrigin(line, frame.getColumnNumber() ?? 0);
  return origin && "fileName" in origin && classify(origin.fileName).file === file ? origin.lineNumber : line;
}

module.exports = { caller, isLogging, isOwn, siteOf, stack };
