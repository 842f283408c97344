import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { attempt, CLOSED, PLAIN, readHeld, SECURE, slowly } from "./attempts.mjs";

function respond(url, options = {}, send = (request) => request.end()) {
  return new Promise((resolve, reject) => {
    send((url.startsWith("https") ? https : http).request(url, options, resolve).on("error", reject));
  });
}
const read = async (...args) => text(await respond(...args));
const POST = { method: "POST" };

await attempt("get", () => read(`${PLAIN}/echo?a=1`, { headers: { "X-Note": "noted" } }));
await attempt("head", async () => {
  const response = await respond(`${PLAIN}/echo`, { method: "HEAD", agent: false });
  return [response.statusMessage, response.headersDistinct["x-twice"], await text(response), response.complete];
});
await attempt("tls", () => read(`${SECURE}/echo`, POST, (request) => request.end("c3a9", "hex")));
await attempt("upload", () => read(`${PLAIN}/echo`, POST, (request) => Readable.from(slowly("a", "b")).pipe(request)));
await attempt("continue", () => {
  const options = { ...POST, headers: { expect: "100-continue" } };
  return read(`${PLAIN}/echo`, options, (request) => request.on("continue", () => request.end("go")));
});
await attempt("queue", () => {
  const agent = new http.Agent({ maxSockets: 1 });
  return Promise.all([1, 2, 3].map((number) => read(`${PLAIN}/echo?${number}`, { agent })));
});
await attempt("callbacks", () => {
  return new Promise((resolve) => {
    http.get(`${PLAIN}/echo?outer`, (outer) => outer.resume().on("end", () => resolve(read(`${PLAIN}/echo?inner`))));
  });
});
await attempt("stream", async () => readHeld(await respond(`${PLAIN}/held`), () => read(`${PLAIN}/release`)));
await attempt("left stream", async () => {
  for await (const chunk of await respond(`${PLAIN}/endless`)) return String(chunk);
});
await attempt("back-pressure", async () => {
  const response = await respond(`${PLAIN}/flood`);
  const isHeldUp = await read(`${PLAIN}/flooded`);
  response.destroy();
  return isHeldUp;
});
await attempt("timeout", async () => {
  const request = http.get(`${PLAIN}/silent`, { timeout: 30 }).on("error", () => {});
  await once(request, "timeout").then(() => request.destroy());
  return "timed out";
});
await attempt("abort", () => read(`${PLAIN}/silent`, { signal: AbortSignal.timeout(50) }));
await attempt("refused", () => read(CLOSED, POST, (request) => request.end("lost")));
await attempt("dropped", () => read(`${PLAIN}/drop`));
await attempt("cut", () => read(`${PLAIN}/cut`));
await attempt("own traceparent", () => read(`${PLAIN}/own`, { headers: { Traceparent: "mine" } }));
