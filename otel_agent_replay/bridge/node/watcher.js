"use strict";
// Loaded by each Node process and worker that the agent starts and a replay skips. It lists their POST requests, in
// which the bridge looks for model calls. It may not fail them, and its syntax must suit any old version of Node.

const CHANNELS = {
  "undici:request:create": (/** @type {any} */ { request }) => [request.method, request.path],
  "http.client.request.start": (/** @type {any} */ { request }) => [request.method, request.path],
  "http2.client.stream.created": (/** @type {any} */ { headers }) => [headers[":method"], headers[":path"]],
};

/** @param {() => void} action */
function quietly(action) {
  try {
    action();
  } catch {
    // The recording has ended, or this Node is too old.
  }
}

quietly(() => {
  const setting = require("worker_threads").getEnvironmentData("OTR_WATCH") || process.env.OTR_WATCH;
  const [file, inside] = JSON.parse(String(setting));
  const [{ appendFileSync }, { now }] = [require("fs"), Date];
  for (const [name, describe] of Object.entries(CHANNELS)) {
    require("diagnostics_channel").subscribe(name, (message) =>
      quietly(() => {
        const [method, target] = describe(message);
        if (method === "POST") appendFileSync(file, `${JSON.stringify([now(), inside, target.split("?")[0]])}\n`);
      }),
    );
  }
});
