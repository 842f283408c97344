// Uses all that is hooked, prints only what never varies, and adds a line to `effects` for each side effect.
import { exec, execSync, spawn } from "node:child_process";
import cluster from "node:cluster";
import crypto from "node:crypto";
import dgram from "node:dgram";
import dns from "node:dns/promises";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import net from "node:net";
import os from "node:os";
import { text } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";
import { gzipSync } from "node:zlib";

const { PROVIDER_URL } = process.env;
const effect = (name) => fs.appendFileSync("effects", `${name}\n`);
const failure = (error) => error.code;

function lookUp(order) {
  effect("tool");
  return order;
}

async function reads() {
  process.env.MARK = "set";
  Object.defineProperty(process.env, "MARK", Object.getOwnPropertyDescriptor(process.env, "MARK"));
  console.log("MARK" in process.env, { ...process.env }.MARK, delete process.env.MARK, structuredClone([1]));
  process.loadEnvFile("/dev/null");
  const format = new Intl.DateTimeFormat("en");
  const times = [Date.now(), Date(), new Date(), format.format(), format.formatToParts(), performance.now()];
  const stopwatches = [performance.timeOrigin, process.hrtime(), process.hrtime.bigint()];
  const random = [Math.random(), crypto.randomUUID(), await promisify(crypto.randomBytes)(4)];
  console.log([...times, ...stopwatches, ...random, os.hostname(), process.platform].map((value) => typeof value));
  await new Promise((resolve) => setTimeout(() => resolve(effect("timer")), 1).refresh());
  console.log(await sleep(1, "slept"), AbortSignal.timeout(1000).aborted);
}

async function files(round) {
  fs.mkdirSync(`directory${round}`);
  await finished(fs.createWriteStream("effects", { flags: "a" }).end("stream\n"));
  await promisify(fs.appendFile)("effects", "callback\n");
  await fs.promises.appendFile("effects", "promise\n");
  fs.cpSync("effects", `directory${round}/copy`);
  const directories = [await fs.promises.opendir(`directory${round}`), await promisify(fs.opendir)(`directory${round}`)];
  for (const directory of [fs.opendirSync(`directory${round}`), ...directories]) {
    for await (const entry of directory) console.log(entry.name);
  }
  console.log((await fs.openAsBlob("effects")).size, await fs.promises.readFile("absent").catch(failure));
  fs.writeFileSync(`directory${round}/module.cjs`, 'require("node:fs").appendFileSync("effects", "module\\n");');
  createRequire(import.meta.url)(`./directory${round}/module.cjs`);
  fs.rmSync(`directory${round}`, { recursive: true });
  process.chdir(".");
  process.umask(process.umask());
  fs.writeFileSync(1, "by name\n");
  await promisify(fs.write)(1, "by descriptor\n");
  console.log(typeof process.getBuiltinModule("path"), typeof (await import(`data:text/javascript,${round}`)));
}

async function commands() {
  execSync("echo waited >> effects");
  console.log(await promisify(exec)("echo command | tee -a effects"));
  const child = spawn("sh", ["-c", "head -n 1 >> effects; echo read; exec sleep 9"]);
  child.stdin.write("input\n");
  console.log(String(await once(child.stdout, "data")), process.kill(child.pid, 0), child.kill());
  console.log(await once(child, "close"));
  await once(new Worker("", { eval: true }), "exit");
  cluster.setupPrimary({ exec: "/dev/null" });
  await once(cluster.fork().on("error", failure).process.once("spawn", function () { this.kill(); }), "exit");
}

async function traffic() {
  console.log((await fetch(`${PROVIDER_URL}/upload`, { method: "POST", body: "{}" })).status);
  const [response] = await once(http.request(`${PROVIDER_URL}/upload`, { method: "POST" }).end("{}"), "response");
  console.log(typeof (await text(response)), (await dns.lookup("127.0.0.1")).address);

  const server = http.createServer(async (request, response) => {
    effect(`served ${await text(request)}`);
    const signature = crypto.createHmac("sha256", "key").update("content").digest();
    console.log(signature.toString("hex"), crypto.timingSafeEqual(signature, signature));
    response.writeHead(200, { "Content-Encoding": "gzip" }).end(gzipSync("answer"));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const options = { method: "POST", body: "body", headers: { traceparent: "another's" } };
  console.log(await (await fetch(`http://127.0.0.1:${port}`, options)).text());
  server.close().closeAllConnections();

  const silent = net.createServer((socket) => socket.resume().on("error", failure));
  await once(silent.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${silent.address().port}`;
  const waiting = http.get(url, { timeout: 1 }).on("error", failure);
  await once(waiting, "timeout");
  waiting.destroy();
  const controller = new AbortController();
  silent.on("connection", (socket) => socket.once("data", (data) => data.includes("POST") && controller.abort()));
  console.log(await fetch(url, { method: "POST", signal: controller.signal }).catch(failure));
  silent.close();

  const raw = net.connect(new URL(PROVIDER_URL).port, "127.0.0.1");
  raw.write("");
  await finished(raw.end().resume());
  const socket = dgram.createSocket("udp4").bind(0, "127.0.0.1");
  await once(socket, "listening");
  socket.send("datagram", socket.address().port, "127.0.0.1");
  console.log(String((await once(socket, "message"))[0]));
  socket.close();
}

console.log(await text(process.stdin));
process.stdin.resume();
for (let round = 0; round < 6; round++) {
  globalThis.sparesTestedHooks = round >= 3;
  console.log(lookUp(round));
  for (const part of [reads, files, commands, traffic]) await part(round);
}
