import { attempt, CLOSED, PLAIN, readHeld, SECURE, slowly } from "./attempts.mjs";

const text = async (path, options, base = PLAIN) => (await fetch(base + path, options)).text();
const post = (body) => ({ method: "POST", body, duplex: "half" });

await attempt("get", () => text("/echo?a=1", { headers: { "x-note": "é" } }));
await attempt("tls", () => text("/echo", post("Zoë"), SECURE));
await attempt("head", async () => {
  const response = await fetch(`${PLAIN}/nothing`, { method: "HEAD" });
  return [response.status, response.statusText, await response.text()];
});
await attempt("repeated header", async () => (await fetch(`${PLAIN}/echo`)).headers.get("x-twice"));
await attempt("upload", () => text("/echo", post(slowly("a", "b"))));
await attempt("form", () => {
  const form = new FormData();
  form.append("file", new Blob(["the file's text"]), "a.txt");
  return text("/form", post(form));
});
await attempt("redirect", () => text("/redirect", post("again")));
await attempt("gzip", () => text("/gzip"));
await attempt("stream", async () => readHeld((await fetch(`${PLAIN}/held`)).body, () => text("/release")));
await attempt("left stream", async () => {
  const controller = new AbortController();
  const { value } = await (await fetch(`${PLAIN}/endless`, controller)).body.getReader().read();
  await text("/echo?meanwhile");
  controller.abort();
  return Buffer.from(value).toString();
});
await attempt("back-pressure", async () => {
  const response = await fetch(`${PLAIN}/flood`);
  const isHeldUp = await text("/flooded");
  await response.body.cancel();
  return isHeldUp;
});
await attempt("timeout", () => text("/silent", { signal: AbortSignal.timeout(50) }));
await attempt("timeout in the body", () => text("/endless", { signal: AbortSignal.timeout(300) }));
await attempt("refused", () => text("/", post("lost"), CLOSED));
await attempt("dropped", () => text("/drop"));
await attempt("cut", () => text("/cut"));
await attempt("own traceparent", () => text("/own", { headers: { traceparent: "mine" } }));
