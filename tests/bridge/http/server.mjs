// A server that can misbehave, over HTTP and HTTPS. It is also a proxy to itself. `/log` lists what it was sent.
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";

const log = [];
let release = () => {};
let flooded = 0;

async function handle(request, response) {
  const { pathname, search } = new URL(request.url, "http://server");
  if (pathname === "/log") return response.end(JSON.stringify(log));
  log.push({ path: pathname, traceparents: request.headersDistinct.traceparent ?? [] });
  if (pathname === "/duplex") return request.pipe(response);
  const body = await buffer(request).catch(() => Buffer.of());
  const { "content-length": length, "transfer-encoding": framing, "x-note": note } = request.headers;
  switch (pathname) {
    case "/echo":
      response.setHeader("x-twice", ["a", "b"]);
      return response.end(
        JSON.stringify({ search, note, length, framing, digest: createHash("md5").update(body).digest("hex") }),
      );
    case "/form":
      return response.end(String(body.includes("the file's text")));
    case "/redirect":
      return response.writeHead(307, { location: "/echo?redirected" }).end();
    case "/gzip":
      return response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync("unpacked"));
    case "/jitter":
      await sleep(Math.random() * 30);
      return response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(randomUUID()));
    case "/held": // The rest comes only once the client has acted on the first chunk.
      response.write("first");
      await new Promise((resolve) => (release = resolve));
      response.write("second");
      return response.end("third");
    case "/release":
      release();
      return response.writeHead(204).end();
    case "/endless":
      return response.write("data: [DONE]\n\n");
    case "/flood":
      for (flooded = 0; flooded < 200 && !response.destroyed; flooded++) {
        if (!response.write(Buffer.alloc(2 ** 20))) await once(response, "drain");
      }
      return response.end();
    case "/flooded":
      await sleep(200);
      return response.end(String(flooded < 50));
    case "/cut":
      return response.write("half", () => setTimeout(() => request.socket.destroy(), 20));
    case "/drop":
      return request.socket.destroy();
    case "/silent":
      return;
    default:
      response.writeHead(404, "Nothing Here").end("no");
  }
}

const [cert, key] = process.argv.slice(2).map((file) => readFileSync(file));
const servers = [http.createServer(handle), https.createServer({ cert, key }, handle)];
await Promise.all(servers.map((server) => once(server.listen(0, "127.0.0.1"), "listening")));
const ports = servers.map((server) => server.address().port);
servers[0].on("connect", (request, socket) => {
  const target = net.connect(ports[request.url.endsWith(`:${ports[1]}`) ? 1 : 0], "127.0.0.1");
  socket.write("HTTP/1.1 200 OK\r\n\r\n");
  for (const end of [socket, target]) end.on("error", () => {});
  socket.pipe(target).pipe(socket);
});
console.log(JSON.stringify(ports));
