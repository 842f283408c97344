"use strict";
/** Records or replays a `ClientRequest`. */

const { isChunk } = require("../bytes.js");
const { intercept, listener } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const turns = require("../turns.js");
const { Exchange, copyOf, hasTraceparent, headerPairs, urlOf } = require("./exchange.js");
const { ReplayedSocket } = require("./replayed-socket.js");
const unhooked = require("./unhooked.js");

class HookedRequest {
  #request;
  #exchange;
  #origin = "";
  /** @type {import("./exchange.js").Headers | undefined} */
  #headers;

  /**
   * @param {any} request One whose constructor is still running.
   * @param {import("../scope.js").Scope} scope
   */
  constructor(request, scope) {
    this.#request = request;
    this.#exchange = new Exchange(scope, () => {
      const url = urlOf(this.#origin, request.path);
      const isImplied = (/** @type {string[]} */ [name, value]) => name === "host" && value === URL.parse(url)?.host;
      return { method: request.method, url, headers: this.#readHeaders().filter((header) => !isImplied(header)) };
    });
    this.#before(request, "_send", () => this.#addTraceparent());
  }

  /**
   * Returns whether the request is to be made really.
   * @param {any} options As its agent gets them.
   */
  start({ host, port }) {
    const request = this.#request;
    if (request.method === "CONNECT" || request.hasHeader("upgrade")) return this.#startTunnel();
    const defaultPort = request.protocol === "https:" ? 443 : 80;
    const hostname = /^[^[].*:|^:/.test(host) ? `[${host}]` : host;
    this.#origin = `${request.protocol}//${hostname}${Number(port) === defaultPort ? "" : `:${port}`}`;
    this.#copyBody();
    const { scope } = this.#exchange;
    const timeout = turns.next(scope, "timeout");
    if (settings.is_replay) scopes.using(scope, () => new ReplayedSocket(request, this.#exchange, timeout));
    else this.#watchRequest(timeout);
    return !settings.is_replay;
  }

  #startTunnel() {
    const isWebSocket = /websocket/i.test(this.#request.getHeader("upgrade"));
    const refusal = unhooked.report(isWebSocket ? "WebSocket" : "an HTTP tunnel", this.#exchange.scope);
    if (refusal) this.#request.onSocket(undefined, refusal);
    else this.#before(this.#request, "emit", () => {});
    return !refusal;
  }

  /** Returns the headers as they were first rendered, before a proxy's agent or `traceparent` changed them. */
  #readHeaders() {
    const lines = String(this.#request._header ?? "")
      .split("\r\n")
      .slice(1, -2);
    this.#headers ??= lines.map((line) => {
      const colon = line.indexOf(":");
      return [line.slice(0, colon).toLowerCase(), line.slice(colon + 2)];
    });
    return this.#headers;
  }

  #addTraceparent() {
    const { traceparent } = this.#exchange;
    if (this.#headers || hasTraceparent(this.#readHeaders()) || !traceparent) return;
    this.#request._header = `${this.#request._header.slice(0, -2)}traceparent: ${traceparent}\r\n\r\n`;
  }

  #copyBody() {
    const exchange = this.#exchange;
    for (const name of ["write", "end"]) {
      intercept(this.#request, name, (original, request, args) => {
        const [chunk, encoding] = args;
        const result = Reflect.apply(
          original,
          request,
          args.map((arg) => (typeof arg === "function" ? this.#inScope(arg) : arg)),
        );
        if (request.destroyed || !exchange.isSending) return result;
        if (isChunk(chunk)) exchange.send(copyOf(chunk, encoding));
        // A server answers once it has the stated length, whether or not `end` follows.
        if (name === "end" || exchange.sentBytes >= Number(request.getHeader("content-length"))) exchange.sent();
        return result;
      });
    }
  }

  /** @param {import("../turns.js").Event} timeout */
  #watchRequest(timeout) {
    const exchange = this.#exchange;
    const onTimeout = listener(() => turns.take(timeout));
    this.#before(this.#request, "destroy", (error) => this.#giveUp(error));
    intercept(this.#request, "emit", (original, request, args) => {
      const [event, value] = args;
      if (event === "socket") value.prependOnceListener("timeout", onTimeout);
      else if (event === "close") request.socket?.off("timeout", onTimeout);
      else if (event === "response") this.#watchResponse(value);
      else if (event === "error") exchange.failed(value);
      return exchange.tell(() => Reflect.apply(original, request, args), event === "response");
    });
  }

  /** @param {any} response */
  #watchResponse(response) {
    const exchange = this.#exchange;
    const { statusCode: status, statusMessage: reason, socket } = response;
    exchange.answered({ status, reason, headers: headerPairs(response.rawHeaders) });
    this.#before(response, "emit", () => {});
    this.#before(response, "push", (chunk) => {
      if (chunk) exchange.received(chunk, !response.readableFlowing);
      else if (response.complete) exchange.completed();
    });
    this.#before(response, "destroy", (error) => {
      if (socket.destroyed) exchange.failed(error, { isHangUp: true });
      else this.#giveUp(error);
    });
  }

  /** @param {unknown} error */
  #giveUp(error) {
    this.#exchange.aborted(error ?? new Error("the request was destroyed"));
  }

  /**
   * Observes a method's calls. The socket that makes them is muted, and they lead back to the agent's code.
   * @param {any} owner
   * @param {string} name
   * @param {(...args: any[]) => void} observe
   */
  #before(owner, name, observe) {
    intercept(owner, name, (original, receiver, args) => {
      observe(...args);
      return scopes.using(this.#exchange.scope, () => Reflect.apply(original, receiver, args));
    });
  }

  /** @param {Function} callback */
  #inScope(callback) {
    return (/** @type {any[]} */ ...args) => scopes.using(this.#exchange.scope, () => callback(...args));
  }
}

module.exports = { HookedRequest };
