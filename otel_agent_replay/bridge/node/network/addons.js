"use strict";
/** Native addons that are known to open their own connections, which no JavaScript sees. */

const { intercept, observe } = require("../intercept.js");
const { scopeOfTraffic } = require("./telemetry.js");
const unhooked = require("./unhooked.js");

// Prebuilt binaries are often in a package whose name adds the platform.
const CLIENTS = `
  @confluentinc/kafka-javascript @couchbase/couchbase @temporalio/core-bridge @valkey/valkey-glide aerospike couchbase
  grpc ibm_db impit libpq msnodesqlv8 node-libcurl node-rdkafka odbc oracledb zeromq
`;
const CLIENT = new RegExp(`/node_modules/(${CLIENTS.trim().split(/\s+/).join("|")})(?:-(?:linux|darwin)[^/]*)?/`);
const PRISMA_ENGINE = /query_engine[^/]*\.node$/;

function install() {
  intercept(process, "dlopen", (original, receiver, args) => {
    const result = Reflect.apply(original, receiver, args);
    const [{ exports }, file] = args;
    const client = PRISMA_ENGINE.test(file) ? "prisma" : CLIENT.exec(file)?.[1];
    if (client) reportCalls(exports, client);
    return result;
  });
}

/**
 * Loading an addon is no traffic, so a client that only tools use leaves the rest of a run replayable.
 * @param {any} owner An addon's exports, a class or a prototype.
 * @param {string} client
 * @param {Set<object>} [seen]
 */
function reportCalls(owner, client, seen = new Set()) {
  if (!owner || seen.has(owner)) return;
  seen.add(owner);
  for (const [name, { value, configurable }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
    if (typeof value !== "function" || name === "constructor") continue;
    for (const inner of [value, value.prototype]) reportCalls(inner, client, seen);
    const report = () => unhooked.refuse(client, scopeOfTraffic());
    if (configurable) observe(owner, name, report);
    else report(); // Its calls cannot be seen, so any may happen.
  }
}

module.exports = { install };
