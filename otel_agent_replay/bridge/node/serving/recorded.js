"use strict";
/** Records the requests that reach a server. */

const { clearTimeout, setTimeout } = require("node:timers");
const { BODY_LIMIT } = require("../bytes.js");
const channel = require("../channel.js");
const { newId } = require("../ids.js");
const { intercept, wrap } = require("../intercept.js");
const unhooked = require("../network/unhooked.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const arrivals = require("./arrivals.js");
const { RequestRun } = require("./run.js");

/** @typedef {import("./run.js").Request} Request */

// A client that pauses for this long may be waiting for the response before it sends the rest.
const MAX_PAUSE_MS = 1000;
// At a server that was not seen to listen. A replay waits in vain for such a step.
const UNEXPECTED = { inside: "", name: "request", ms: 0 };
const TRACEPARENT = /^00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$/;

/** @type {import("../guard.js").Hook} */
function listen(original, server, args) {
  Reflect.apply(original, server, args);
  const port = args[1] === 0 && server.address()?.port;
  if (port) arrivals.chosenPort(server, port);
}

/**
 * @param {Request} request
 * @param {import("./run.js").Response} response
 * @param {() => unknown} handle Calls the server's listeners.
 * @param {object} server
 */
function serve(request, response, handle, server) {
  const { socket, headers } = request;
  const callersTrace = TRACEPARENT.exec(String(headers.traceparent))?.[1];
  // A command that calls a server of its own is no service. A replay would answer the call, and never run the handler.
  if (callersTrace === settings.trace_id) {
    unhooked.report("a request to the agent's own server");
    return void handle();
  }
  const description = {
    type: "inbound",
    method: request.method,
    scheme: "encrypted" in socket ? "https" : "http",
    port: socket.localPort ?? null,
    client: socket.remoteAddress ?? null,
    target: request.url,
    headers: request.rawHeaders,
  };
  const begin = wrap(handle, (original, _, [body, missing]) => {
    const arrival = arrivals.next(server) ?? UNEXPECTED;
    const run = new RequestRun(newId(), callersTrace ?? newId(16));
    channel.queue({ ...description, id: run.id, trace_id: run.scope.traceId, arrival, missing }, body);
    run.serve(request, response, () => original());
  });
  readAhead(request, begin);
}

/**
 * Waits for a request's body, with which its run begins. The body stays in the stream, for the agent to read.
 * @param {Request} request
 * @param {(body?: Buffer, missing?: string) => void} proceed
 */
function readAhead(request, proceed) {
  const { headers, socket } = request;
  if (request.complete || request.readableDidRead) {
    return proceed(undefined, hasBody(headers) ? "its request had been read before it was served" : "");
  }
  if (!hasBody(headers)) return proceed();
  /** @type {Buffer[]} */
  const chunks = [];
  let size = 0;
  const giveUp = () => finish(undefined, "its request was still arriving when it was served");
  const timer = scopes.muted(() => setTimeout(giveUp, MAX_PAUSE_MS));
  socket.prependListener("close", giveUp);
  intercept(request, "push", (push, _, [chunk]) => {
    push.call(request, chunk);
    if (chunk === null) finish(Buffer.concat(chunks));
    else if ((size += chunk.length) > BODY_LIMIT) finish(undefined, "its request is over the limit of 24 MiB");
    else chunks.push(chunk) && timer.refresh();
    return true;
  });

  /** @type {typeof proceed} */
  function finish(body, missing) {
    clearTimeout(timer);
    socket.off("close", giveUp);
    Reflect.deleteProperty(request, "push");
    proceed(body, missing);
  }
}

/** @param {Request["headers"]} headers */
function hasBody(headers) {
  return "transfer-encoding" in headers || Number(headers["content-length"]) > 0;
}

module.exports = { listen, serve };
