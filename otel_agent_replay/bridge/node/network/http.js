"use strict";
/** The clients of `node:http` and `node:https`, at the `ClientRequest`, above every agent and proxy. */

const { ClientRequest } = require("node:http");
const { intercept, observeAssignment } = require("../intercept.js");
const { HookedRequest } = require("./http-request.js");
const { scopeOfTraffic } = require("./telemetry.js");
const scopes = require("../scope.js");

/** @type {WeakMap<object, InstanceType<typeof HookedRequest>>} */
const starting = new WeakMap();
/** @type {WeakSet<object>} */
const hookedAgents = new WeakSet();

/** The constructor sets `agent` before it does anything else, however it was reached and whatever the agent's class. */
function install() {
  observeAssignment(ClientRequest.prototype, "agent", (request, agent) => {
    // A request with no agent makes its own connection, which is reported as unhooked.
    if (typeof agent?.addRequest !== "function") return;
    const scope = scopeOfTraffic();
    if (scope) starting.set(request, new HookedRequest(request, scope));
    if (!hookedAgents.has(agent)) intercept(agent, "addRequest", addRequest);
    hookedAgents.add(agent);
  });
}

/** @type {import("../guard.js").Hook} */
function addRequest(original, agent, args) {
  const [request, options] = args;
  const hooked = starting.get(request);
  starting.delete(request); // An agent may pass the request on to another.
  if (hooked && !hooked.start(options)) return;
  return scopes.muted(() => Reflect.apply(original, agent, args));
}

module.exports = { install };
