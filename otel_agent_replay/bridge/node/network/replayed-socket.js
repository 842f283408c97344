"use strict";
/** The socket of a replayed `ClientRequest`. It is connected to nothing, and produces the recorded response. */

const { IncomingMessage } = require("node:http");
const { Socket } = require("node:net");
const scopes = require("../scope.js");
const turns = require("../turns.js");

const LAST_CHUNK = Buffer.from("0\r\n\r\n");

class ReplayedSocket extends Socket {
  #request;
  #exchange;
  /** @type {any} */
  #response;

  /**
   * @param {any} request
   * @param {InstanceType<typeof import("./exchange.js").Exchange>} exchange
   * @param {import("../turns.js").Event} timeout
   */
  constructor(request, exchange, timeout) {
    super();
    this.#request = request;
    this.#exchange = exchange;
    if (request.protocol === "https:") {
      Object.assign(this, { encrypted: true, authorized: true, getPeerCertificate: () => ({}) });
    }
    request.onSocket(this);
    if (/^100-continue$/i.test(request.getHeader("expect"))) process.nextTick(() => request.emit("continue"));
    turns.replay(timeout, () => scopes.using(exchange.scope, () => this.emit("timeout")));
    exchange.replayTo(this);
  }

  /**
   * The response bypasses Node's parser, since its body may have been redacted or edited to another length.
   * @param {import("./exchange.js").ResponseHead} head
   */
  onHead({ status, reason, headers }) {
    this.#response = Object.assign(new IncomingMessage(this), {
      statusCode: status,
      statusMessage: reason,
      httpVersion: "1.1",
      httpVersionMajor: 1,
      httpVersionMinor: 1,
      joinDuplicateHeaders: this.#request.joinDuplicateHeaders,
    });
    this.#response._addHeaderLines(headers.flat(), 2 * headers.length);
    this.#request.parser.onIncoming(this.#response, false);
  }

  /** @param {Buffer} chunk */
  onData(chunk) {
    return this.#response._dumped || this.#response.push(chunk);
  }

  onEnd() {
    // node-fetch takes a response for cut short unless it sees the last chunk, and Node's own listener has gone.
    const listeners = this.listeners("data").filter(({ name }) => name !== "socketOnData");
    this.removeAllListeners("data");
    if (/chunked/i.test(this.#response.headers["transfer-encoding"])) {
      for (const listener of listeners) listener.call(this, LAST_CHUNK);
    }
    this.#response.complete = true;
    this.#response.push(null);
  }

  /**
   * @param {any} error
   * @param {boolean} [isHangUp]
   */
  onError(error, isHangUp) {
    this.destroy(isHangUp ? undefined : error);
  }

  /** A response calls this when it wants more. */
  resume() {
    this.#exchange.resume();
    return this;
  }

  /**
   * Only the recording says when it times out.
   * @param {number} milliseconds
   * @param {() => void} [callback]
   */
  setTimeout(milliseconds, callback) {
    if (callback) this[milliseconds ? "once" : "off"]("timeout", callback);
    return this;
  }

  _read() {}

  /**
   * Every write of a socket ends here.
   * @param {any[]} args
   */
  _writeGeneric(...args) {
    args.at(-1)();
  }

  /**
   * @param {Error | null} error
   * @param {(error?: Error | null) => void} callback
   */
  _destroy(error, callback) {
    this.#exchange.aborted(error);
    super._destroy(error, callback);
  }
}

module.exports = { ReplayedSocket };
