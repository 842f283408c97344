import { Readable } from "node:stream";
import * as undici from "undici";
import { attempt, CLOSED, PLAIN, readHeld, SECURE, slowly } from "./attempts.mjs";

const { Agent, Client, errors, interceptors, Pool, ProxyAgent, request } = undici;
const text = async (url, options) => (await request(url, options)).body.text();
const dispatcher = new Agent();

await attempt("query", () => text(`${PLAIN}/echo`, { query: { a: 1 }, headers: ["x-note", "flat"], dispatcher }));
await attempt("fetch", async () => (await undici.fetch(`${SECURE}/gzip`, { dispatcher })).text());
for (const body of ["text", new Blob(["blob"]), Readable.from(slowly("a", "b")), slowly("c"), ["d", "e"]]) {
  await attempt("body", () => text(`${PLAIN}/echo`, { method: "PUT", body, dispatcher }));
}
await attempt("form", () => {
  const body = new undici.FormData();
  body.append("file", new Blob(["the file's text"]), "a.txt");
  return text(`${PLAIN}/form`, { method: "POST", body, dispatcher });
});
await attempt("stream", async () => readHeld((await request(`${PLAIN}/held`)).body, () => text(`${PLAIN}/release`)));
await attempt("queue", async () => {
  const pool = new Pool(PLAIN, { connections: 1 });
  const texts = await Promise.all([1, 2, 3].map((number) => text(`${PLAIN}/echo?${number}`, { dispatcher: pool })));
  await pool.close();
  return texts;
});
await attempt("redirect", () => {
  return text(`${PLAIN}/redirect`, { dispatcher: dispatcher.compose(interceptors.redirect({ maxRedirections: 1 })) });
});
for (const base of [PLAIN, SECURE]) {
  await attempt("proxy", () => text(`${base}/echo?proxied`, { dispatcher: new ProxyAgent(PLAIN) }));
}
await attempt("handler", () => {
  return new Promise((resolve, reject) => {
    const seen = [];
    const handler = undici.Dispatcher1Wrapper
      ? {
          onRequestStart() {},
          onResponseStart: (_, status, headers) => seen.push(status, headers["x-twice"]),
          onResponseData: (_, chunk) => seen.push(String(chunk)),
          onResponseEnd: () => resolve(seen),
          onResponseError: (_, error) => reject(error),
        }
      : {
          onConnect() {},
          onHeaders: (status, raw) => seen.push(status, String(raw[0])),
          onData: (chunk) => seen.push(String(chunk)),
          onComplete: () => resolve(seen),
          onError: reject,
        };
    new Client(PLAIN).dispatch({ method: "GET", path: "/echo" }, handler);
  });
});
await attempt("class", () => text(`${PLAIN}/drop`, { dispatcher }).catch((error) => error instanceof errors.SocketError));
await attempt("timeout", () => text(`${PLAIN}/silent`, { headersTimeout: 20, dispatcher }));
await attempt("abort", () => text(`${PLAIN}/silent`, { signal: AbortSignal.timeout(50), dispatcher }));
await attempt("refused", () => text(CLOSED, { dispatcher }));
await attempt("invalid", () => text(PLAIN, { headers: { "bad name": "x" }, dispatcher }));
