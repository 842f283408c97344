"use strict";
/** Traffic that no other hook records: sockets, datagrams and name lookups. A replay refuses it. */

const dgram = require("node:dgram");
const dns = require("node:dns");
const net = require("node:net");
const callers = require("../callers.js");
const { intercept, observe } = require("../intercept.js");
const { scopeOfTraffic } = require("./telemetry.js");
const unhooked = require("./unhooked.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

const LOOPBACK = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "::"];
const QUERY = /^(resolve|reverse|lookup)/;
/** @type {Set<net.Server>} */
const servers = new Set();

function install() {
  observe(net.Server.prototype, "listen", (_, server) => {
    if (!servers.has(server)) server.once("close", () => servers.delete(server));
    servers.add(server);
  });
  intercept(net.Socket.prototype, "connect", connect);
  intercept(dgram.Socket.prototype, "send", (original, socket, args) => {
    const refusal = report(clientName("node:dgram"));
    if (!refusal) return Reflect.apply(original, socket, args);
    if (typeof args.at(-1) === "function") process.nextTick(args.at(-1), refusal);
  });
  for (const owner of [dns, dns.Resolver.prototype])
    hookQueries(owner, (error, args) => process.nextTick(args.at(-1), error));
  for (const owner of [dns.promises, dns.promises.Resolver.prototype])
    hookQueries(owner, (error) => Promise.reject(error));
}

/** @type {import("../guard.js").Hook} */
function connect(original, socket, args) {
  const client = clientName("a raw socket");
  // tsx talks to its own parent process.
  if (client === "tsx") return Reflect.apply(original, socket, args);
  const server = ownServerAt(args.flat());
  if (server) {
    // A replay has moved the server to a private socket.
    const path = settings.is_replay && net.Server.prototype.address.call(server);
    const callbacks = args.flat().filter((arg) => typeof arg === "function");
    return Reflect.apply(original, socket, typeof path === "string" ? [{ path }, ...callbacks] : args);
  }
  const refusal = report(client);
  if (refusal) {
    // A failed lookup leaves the socket in the state that clients expect, and nothing is sent.
    const lookup = (/** @type {any[]} */ ...query) => process.nextTick(query.at(-1), refusal);
    return original.call(socket, { host: "refused.invalid", port: 0, lookup });
  }
  Reflect.apply(original, socket, args); // It resets `write`.
  // A connection that one tool has opened may be used by another, or outside any.
  if (scopeOfClient()) observe(socket, "write", () => unhooked.report(client));
  return socket;
}

/**
 * @param {any} owner
 * @param {(error: Error, args: any[]) => unknown} refuse
 */
function hookQueries(owner, refuse) {
  for (const name of Object.getOwnPropertyNames(owner).filter((key) => QUERY.test(key))) {
    intercept(owner, name, (original, receiver, args) => {
      const isLocal = name === "lookup" && (net.isIP(args[0]) || args[0] === "localhost");
      const refusal =
        !isLocal && !/^node:(net|dgram|internal\/dgram)$/.test(callers.caller().name) && report("node:dns");
      return refusal ? refuse(refusal, args) : Reflect.apply(original, receiver, args);
    });
  }
}

/** @param {any[]} args Those of `connect`. */
function ownServerAt([first, second]) {
  const { port, host, path } =
    typeof first === "object"
      ? (first ?? {})
      : { port: first, path: first, host: typeof second === "string" && second };
  return [...servers].find((server) => {
    const address = server.address();
    if (typeof address === "string") return address === path;
    return address?.port === Number(port) && (!host || LOOPBACK.includes(host));
  });
}

/** Logs, like telemetry, are not part of what the agent does. */
function scopeOfClient() {
  return scopes.current() && !callers.isLogging() ? scopeOfTraffic() : null;
}

/** @param {string} client */
function report(client) {
  return unhooked.report(client, scopeOfClient());
}

/**
 * Returns the name of the library or the built-in module through which the agent is using a socket.
 * @param {string} fallback
 */
function clientName(fallback) {
  let name = fallback;
  for (const module of callers.stack()) {
    if (module.code === "own") break;
    if (/^node:.*http2/.test(module.name)) name = "node:http2";
    else if (module.name === "node:_http_client") name = "node:http with createConnection";
    else if (module.code !== "node" && !module.name.startsWith("@opentelemetry/")) return module.name;
  }
  return name;
}

module.exports = { install };
