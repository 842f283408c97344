"use strict";
/** Tells the bridge what is loaded: the project's modules, which may change, and native code, which may write files. */

const { existsSync, readdirSync } = require("node:fs");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { isOwn } = require("../callers.js");
const channel = require("../channel.js");
const { interceptLoader, observe } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

// These decide which file an import finds, and how it is compiled.
const CONFIGURATION = ["package.json", "tsconfig.json"]
  .map((name) => path.join(settings.root, name))
  .filter(existsSync);
const SQLITE = "node:sqlite";

function install() {
  CONFIGURATION.forEach(report);
  observe(process, "dlopen", ([, file]) => reportNative(String(file)));
  observe(process, "getBuiltinModule", ([name]) => name === SQLITE && reportNative(SQLITE));
  interceptLoader("resolve", (nextResolve, _, [specifier, context]) => {
    if (specifier === SQLITE) reportNative(SQLITE);
    try {
      const resolved = nextResolve(specifier, context);
      if (resolved.url.startsWith("file:")) report(fileURLToPath(resolved.url));
      return resolved;
    } catch (error) {
      // The agent may do without a module that is absent, and do otherwise once it is there.
      if (specifier.startsWith(".") && context.parentURL?.startsWith("file:")) {
        const file = path.resolve(path.dirname(fileURLToPath(context.parentURL)), specifier);
        if (isOwn(file) && !scopes.muted(() => hasNamesake(file))) report(file);
      }
      throw error;
    }
  });
}

/** @param {string} file A loader such as tsx tries several suffixes, and then a directory's index. */
function hasNamesake(file) {
  const { dir, base } = path.parse(file);
  const stem = base.split(".")[0];
  if (stem === "index") return true;
  try {
    return readdirSync(dir).some((name) => name.split(".")[0] === stem);
  } catch {
    return false;
  }
}

/** @param {string} file */
function report(file) {
  if (isOwn(file)) channel.queue({ type: "module", path: file });
}

/** @param {string} name */
function reportNative(name) {
  channel.queue({ type: "native_code", name });
}

module.exports = { install };
