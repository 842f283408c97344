"use strict";
/** Inbound requests. Each of a service's is a run if it reaches a model or a tool, and each of a command's is a step. */

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const channel = require("../channel.js");
const { intercept, listener } = require("../intercept.js");
const unhooked = require("../network/unhooked.js");
const arrivals = require("../serving/arrivals.js");
const recorded = require("../serving/recorded.js");
const replayed = require("../serving/replayed.js");
const { failCurrentRun } = require("../serving/run.js");
const settings = require("../settings.js");

function install() {
  const { listen, serve } = settings.is_replay ? replayed : recorded;
  /** A framework may pass a request on to another server. */
  const served = new WeakSet();
  for (const { prototype } of [http.Server, https.Server]) {
    intercept(prototype, "emit", (emit, server, args) => {
      const [event, request, response] = args;
      if (event === "upgrade") unhooked.report("a WebSocket server");
      const isNew = event === "request" && request instanceof http.IncomingMessage && !served.has(request);
      // A request that the agent has made up, as a test client does, came through no parser.
      if (!isNew || !Reflect.get(request.socket ?? {}, "parser") || !channel.isConnected()) {
        return Reflect.apply(emit, server, args);
      }
      served.add(request);
      serve(request, response, () => Reflect.apply(emit, server, args), server);
      return true;
    });
  }
  process.on("uncaughtExceptionMonitor", listener(failCurrentRun));
  intercept(net.Server.prototype, "_listen2", (original, server, args) => {
    arrivals.noteListening(server);
    return listen(original, server, args);
  });
}

module.exports = { install };
