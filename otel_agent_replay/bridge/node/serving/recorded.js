"use strict";
/** Records the requests that reach a server. */

const { randomBytes } = require("node:crypto");
const { clearTimeout, setTimeout } = require("node:timers");
const channel = require("../channel.js");
const unhooked = require("../network/unhooked.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const { RequestRun } = require("./run.js");

/** @typedef {import("./run.js").Request} Request */

const BODY_LIMIT = 24 * 2 ** 20;
// A client that pauses for this long may be waiting for the response before it sends the rest.
const MAX_PAUSE_MS = 1000;
const TRACEPARENT = /^00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$/;

/**
 * @param {Request} request
 * @param {import("./run.js").Response} response
 * @param {() => unknown} handle Calls the server's listeners.
 */
function serve(request, response, handle) {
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
  readAhead(request, (body, missing) => {
    const id = scopes.muted(() => randomBytes(24).toString("hex"));
    const traceId = callersTrace ?? id.slice(16);
    const run = new RequestRun(id.slice(0, 16), traceId);
    channel.queue({ ...description, id: run.id, trace_id: traceId, missing }, body);
    run.serve(request, response, handle);
  });
}

/**
 * Waits for a request's body, with which its run begins. The body stays in the stream, for the agent to read.
 * @param {Request} request
 * @param {(body?: Buffer, missing?: string) => void} proceed
 */
function readAhead(request, proceed) {
  const { headers, socket, push } = request;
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
  request.push = (chunk) => {
    push.call(request, chunk);
    if (chunk === null) finish(Buffer.concat(chunks));
    else if ((size += chunk.length) > BODY_LIMIT) finish(undefined, "its request is over the limit of 24 MiB");
    else chunks.push(chunk) && timer.refresh();
    return true;
  };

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

module.exports = { serve };
