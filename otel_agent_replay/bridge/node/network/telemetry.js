"use strict";
/** Recognises the traffic of a program's own telemetry, which is not part of what the agent does. */

const callers = require("../callers.js");
const scopes = require("../scope.js");

// Only the modules that send. The same packages have others that wrap the agent's own requests.
const EXPORTERS = [
  /@opentelemetry\/(otlp-|exporter-)/,
  /@openai\/agents-openai\/dist\/openaiTracingExporter/,
  /@sentry\/.*\/transports\//,
  /dd-trace\/.*\/exporters\//,
  /(posthog-node|@posthog\/core)\//,
].map(({ source }) => source);
const EXPORTER = new RegExp(`/node_modules/(${EXPORTERS.join("|")})`);
// These clients also fetch prompts and data sets, which are the agent's input.
const INGESTION_PATHS = new Map([
  ["langsmith", /\/(info|runs|runs\/(batch|multipart|[\da-f-]{36}))$/],
  ["langfuse", /\/ingestion$/],
  ["langfuse-core", /\/ingestion$/],
]);

/**
 * Returns the scope of traffic that starts here, or null if it is muted or telemetry.
 * @param {string} [path] That of an HTTP request.
 */
function scopeOfTraffic(path = "") {
  const scope = scopes.current();
  if (!scope) return null;
  for (const { code, file, name } of callers.stack()) {
    if (EXPORTER.test(file) || INGESTION_PATHS.get(name)?.test(path)) return null;
    if (code === "own") break;
  }
  return scope;
}

module.exports = { scopeOfTraffic };
