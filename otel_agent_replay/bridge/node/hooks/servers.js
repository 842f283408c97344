"use strict";
/** Inbound requests. Each one that reaches a model or a tool is a run, and a replay serves only that one. */

const http = require("node:http");
const https = require("node:https");
const channel = require("../channel.js");
const { intercept } = require("../intercept.js");
const unhooked = require("../network/unhooked.js");
const recorded = require("../serving/recorded.js");
const replayed = require("../serving/replayed.js");
const { failCurrentRun } = require("../serving/run.js");
const settings = require("../settings.js");

function install() {
  const { serve } = settings.is_replay ? replayed : recorded;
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
      serve(request, response, () => Reflect.apply(emit, server, args));
      return true;
    });
  }
  process.on("uncaughtExceptionMonitor", failCurrentRun);
  if (settings.is_replay) replayed.moveListeners();
}

module.exports = { install };
