import axios from "axios";
import got from "got";
import fetch from "node-fetch";
import { attempt, PLAIN, SECURE } from "./attempts.mjs";

for (const path of ["/redirect", "/gzip", "/cut", "/nothing"]) {
  await attempt("axios", async () => (await axios.post(SECURE + path, { a: 1 }, { proxy: false })).data);
  await attempt("got", () => got(PLAIN + path, { retry: { limit: 0 } }).text());
  await attempt("node-fetch", async () => (await fetch(PLAIN + path)).text());
}
await attempt("axios", () => axios.get(`${PLAIN}/silent`, { timeout: 100, proxy: false }));
await attempt("got", () => got(`${PLAIN}/silent`, { timeout: { socket: 50 }, retry: { limit: 0 } }));
