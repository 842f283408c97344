"use strict";
/** Names the arrival of each request at a server. A command's requests are steps, and come again in their turns. */

const reads = require("../reads.js");
const scopes = require("../scope.js");
const turns = require("../turns.js");

/** @type {WeakMap<object, { scope: import("../scope.js").Scope, name: string }>} */
const servers = new WeakMap();

/**
 * A server belongs to the step that has it listen, and so do its requests.
 * @param {object} server
 */
function noteListening(server) {
  const scope = scopes.current();
  if (scope) servers.set(server, { scope, name: turns.next(scope, "server").name });
}

/** @param {object} server */
function next(server) {
  const known = servers.get(server);
  return known && turns.next(known.scope, `request to ${known.name}`);
}

/**
 * Records the port that the system has chosen for a server, or returns the recorded one.
 * @param {object} server
 * @param {number} port
 */
function chosenPort(server, port) {
  const known = servers.get(server);
  return known ? reads.read("port", { inside: known.scope.inside, site: known.name }, port) : port;
}

module.exports = { chosenPort, next, noteListening };
