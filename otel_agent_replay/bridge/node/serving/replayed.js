"use strict";
/** Gives a replayed server its recorded requests, through its own parser and without the network. */

const http = require("node:http");
const net = require("node:net");
const path = require("node:path");
const { setTimeout } = require("node:timers");
const channel = require("../channel.js");
const { newId } = require("../ids.js");
const { intercept } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const turns = require("../turns.js");
const arrivals = require("./arrivals.js");
const { RequestRun } = require("./run.js");

// A service may listen on other ports too, such as one for its metrics. Those are only tried after this delay.
const OTHER_PORT_DELAY_MS = 5000;
let isTriggered = false;
let freePort = 49152;

/** The recorded client, which reads all that it is sent and hangs up only if it did. */
class RecordedConnection extends net.Socket {
  /**
   * @param {InstanceType<typeof RequestRun>} run
   * @param {import("../channel.js").Message} request
   */
  constructor(run, { scheme, client, port }) {
    super();
    this.run = run;
    const family = net.isIPv6(client) ? "IPv6" : "IPv4";
    const addresses = { _peername: { address: client, family, port: 1 }, _sockname: { address: client, family, port } };
    Object.assign(this, client && addresses, scheme === "https" && { encrypted: true });
  }

  _read() {}

  /** @param {any[]} args */
  _write(...args) {
    args.at(-1)();
  }

  /** @param {any[]} args */
  _writev(...args) {
    args.at(-1)();
  }
}

/**
 * The real server may hold the usual address, and real clients must not reach a replay. So each gets a private socket.
 * @type {import("../guard.js").Hook}
 */
function listen(original, server, [address, port, addressType, backlog]) {
  const socketPath = path.join(path.dirname(settings.socket), newId(4));
  original.call(server, socketPath, -1, -1, backlog);
  if (addressType !== -1) {
    server._pipeName = socketPath; // Where the agent's own connections find it.
    const family = address && addressType === 4 ? "IPv4" : "IPv6";
    const requested = { address: address ?? "::", family, port: port || arrivals.chosenPort(server, freePort++) };
    intercept(server, "address", () => (server.listening ? { ...requested } : null));
  }
  if ("requestTimeout" in server) server.once("listening", () => scopes.muted(() => offer(server, port)));
}

/**
 * @param {net.Server} server
 * @param {number} port The one that it asked for.
 */
async function offer(server, port) {
  expectStep(server);
  const { is_service, recorded_port } = await channel.ask({ type: "listening" });
  if (!is_service) return;
  if (port > 0 && port !== recorded_port) await new Promise((resolve) => setTimeout(resolve, OTHER_PORT_DELAY_MS));
  if (isTriggered || !server.listening) return;
  isTriggered = true;
  sendNextRequest(server);
}

/**
 * Sends each request that was a step of the recording, in its turn.
 * @param {net.Server} server
 */
function expectStep(server) {
  const arrival = arrivals.next(server);
  if (!arrival) return;
  turns.replay(arrival, () => {
    const id = newId();
    send(server, id, channel.askSync({ type: "next_inbound", id, arrival }));
    expectStep(server);
  });
}

/**
 * Sends the earlier runs' requests one by one, and then the chosen one. The bridge ends the process after that.
 * @param {net.Server} server
 */
async function sendNextRequest(server) {
  const id = newId();
  const request = await channel.ask({ type: "next_request", id });
  send(server, id, request);
  if (request.is_earlier) sendNextRequest(server);
}

/**
 * @param {net.Server} server
 * @param {string} id
 * @param {import("../channel.js").Message} request
 */
function send(server, id, request) {
  const connection = new RecordedConnection(new RequestRun(id), request);
  Reflect.get(http, "_connectionListener").call(server, connection);
  connection.push(request.data);
  const { hangUp } = connection.run;
  if (channel.askSync({ type: "has_turn", ...hangUp }).has_turn) turns.schedule(hangUp, () => connection.push(null));
}

/**
 * @param {import("./run.js").Request} request
 * @param {import("./run.js").Response} response
 * @param {() => unknown} handle Calls the server's listeners.
 */
function serve(request, response, handle) {
  const { socket } = request;
  if (!(socket instanceof RecordedConnection)) return void socket.destroy();
  // As in the recording, the body has arrived by the time the listeners are called.
  process.nextTick(() => socket.run.serve(request, response, handle));
}

module.exports = { listen, serve };
