"use strict";
/** A request and its response, in the one form that all HTTP clients share. */

const { BODY_LIMIT, bytesOf } = require("../bytes.js");
const calls = require("../calls.js");
const channel = require("../channel.js");
const { newId } = require("../ids.js");
const scopes = require("../scope.js");
const { givingHead } = require("./decompression.js");
const { decodeFailure, encodeFailure } = require("./failures.js");

/** @typedef {import("../channel.js").Message} Message */
/** @typedef {[name: string, value: string][]} Headers */
/** @typedef {{ method: string, url: string, headers: Headers }} RequestHead */
/** @typedef {{ status: number, reason: string, headers: Headers }} ResponseHead */

/**
 * What a replay gives a recorded response to.
 * @typedef {object} Receiver
 * @property {(head: ResponseHead) => boolean | void} onHead Returns false to pause the response until `resume`.
 * @property {(chunk: Buffer) => boolean | void} onData Likewise.
 * @property {() => void} onEnd
 * @property {(error: any, isHangUp?: boolean) => void} onError
 */

// These are about the connection, which a replay does not have.
const CONNECTION_HEADER = /^(connection|keep-alive|transfer-encoding|proxy-(connection|authorization))$/i;
const { nextTick } = process;

/** The call begins once the request's body is complete, since the body is part of its description. */
class Exchange {
  #id = newId();
  #describe;
  /** @type {Receiver | undefined} */
  #receiver;
  /** @type {import("../calls.js").Call | null} */
  #call = null;
  /** @type {"sending" | "answer" | "next" | "ended"} */
  #phase = "sending";
  /** @type {Buffer[]} */
  #chunks = [];
  #resume = () => {};
  #receivedBytes = 0;
  sentBytes = 0;

  /**
   * @param {import("../scope.js").Scope} scope
   * @param {() => RequestHead} describe
   */
  constructor(scope, describe) {
    this.scope = scope;
    this.number = scopes.count(scope, "request");
    this.#describe = describe;
  }

  /**
   * Runs an action that tells the client of the response, and so leads back to the agent's code.
   * @template T
   * @param {() => T} action
   * @param {boolean} isHead
   */
  tell(action, isHead) {
    return isHead ? givingHead(this, action) : scopes.using(this.scope, action);
  }

  /** The header that makes a recorded service join this trace. A replay has none. */
  get traceparent() {
    return this.scope.traceId && `00-${this.scope.traceId}-${this.#id}-01`;
  }

  get isSending() {
    return this.#phase === "sending";
  }

  get hasEnded() {
    return this.#phase === "ended";
  }

  /** @param {Buffer} chunk Of the request's body. The caller must not change it afterwards. */
  send(chunk) {
    if (!this.isSending) return;
    this.#chunks.push(chunk);
    this.sentBytes += chunk.length;
    if (this.sentBytes > BODY_LIMIT) this.sent();
  }

  /** @param {string} [missing] Why the call cannot be replayed. */
  sent(missing) {
    if (!this.isSending) return;
    this.#phase = "answer";
    // The recorder needs to see only that a body is over its limit.
    const body = Buffer.concat(this.#chunks.splice(0), Math.min(this.sentBytes, BODY_LIMIT + 1));
    const describe = () => {
      const { method, url, headers } = this.#describe();
      const kept = headers.filter(([name]) => !CONNECTION_HEADER.test(name));
      return { type: "request", id: this.#id, method, url, headers: kept, missing, reads_ahead: true };
    };
    this.#call = scopes.using(this.scope, () => calls.begin(describe, body));
    if (this.#receiver) this.#play(this.#receiver);
  }

  /** @param {ResponseHead} head */
  answered(head) {
    this.#cutShort("was answered");
    if (this.#phase !== "answer") return;
    this.#call?.report("answer", { value: head });
    this.#phase = "next";
  }

  /**
   * @param {Buffer} chunk
   * @param {boolean} isBuffered Whether the client holds it for a later read, which joins all that came in this tick.
   */
  received(chunk, isBuffered) {
    if (this.#phase !== "next" || this.#receivedBytes > BODY_LIMIT) return;
    this.#receivedBytes += chunk.length;
    const isFirst = this.#chunks.push(chunk) === 1;
    if (!isBuffered) this.#flush();
    else if (isFirst) nextTick(() => this.#flush());
  }

  completed() {
    this.#end((call) => call.report("next", { end: true }));
  }

  /**
   * @param {unknown} error
   * @param {{ isHangUp?: boolean }} [options] With `isHangUp`, the socket closed with no error of its own.
   */
  failed(error, { isHangUp } = {}) {
    this.#end((call, phase) => call.report(phase, { error: { ...encodeFailure(error), is_hang_up: isHangUp } }));
  }

  /**
   * Ends a call that the agent has given up. To leave a response that has begun is no error.
   * @param {unknown} reason
   */
  aborted(reason) {
    this.#end((call, phase) => {
      if (phase === "next" || this.#receiver) call.close();
      else call.report(phase, { error: encodeFailure(reason), cancelled: true });
    });
    this.resume();
  }

  /** @param {Receiver} receiver Gets the recorded response, once the request has been sent. */
  replayTo(receiver) {
    this.#receiver = receiver;
    if (this.#phase === "answer") this.#play(receiver);
  }

  resume() {
    this.#resume();
  }

  /** @param {Receiver} receiver */
  async #play(receiver) {
    /** @type {Message} */
    let reply = {};
    while (this.#call && (this.#phase === "answer" || this.#phase === "next")) {
      const phase = this.#phase;
      reply = reply.is_last ? { end: true } : await this.#call.recorded(phase);
      if (this.hasEnded) return;
      this.#phase = reply.end || "error" in reply ? "ended" : "next";
      const resumed = new Promise((resolve) => (this.#resume = () => resolve(null)));
      if (this.tell(() => deliver(receiver, phase, reply), phase === "answer") === false) await resumed;
    }
  }

  /** @param {string} what Happened to the call, perhaps while its body was still being sent. */
  #cutShort(what) {
    if (!this.isSending) return;
    channel.send({ type: "warn", text: `a request ${what} before all of it was sent, so it cannot be replayed.` });
    this.sent(`it ${what} before all of its request was sent`);
  }

  #flush() {
    if (this.#chunks.length) this.#call?.report("next", {}, Buffer.concat(this.#chunks.splice(0)));
  }

  /** @param {(call: import("../calls.js").Call, phase: "answer" | "next") => void} report */
  #end(report) {
    this.#cutShort("ended");
    const [call, phase] = [this.#call, this.#phase];
    if (phase !== "answer" && phase !== "next") return;
    this.#flush();
    this.#phase = "ended";
    if (call) report(call, phase);
  }
}

/**
 * @param {Receiver} receiver
 * @param {"answer" | "next"} phase
 * @param {Message} reply
 */
function deliver(receiver, phase, reply) {
  if ("error" in reply) return receiver.onError(decodeFailure(reply.error), reply.error.is_hang_up);
  if (reply.end) return receiver.onEnd();
  return phase === "answer" ? receiver.onHead(reply.value) : receiver.onData(reply.data);
}

/**
 * @param {any[]} flat Names and values in turn. A value may be a list.
 * @returns {Headers}
 */
function headerPairs(flat) {
  const text = (/** @type {unknown} */ item) => (Buffer.isBuffer(item) ? item.toString("latin1") : String(item));
  return flat.flatMap((name, position) =>
    position % 2
      ? []
      : [flat[position + 1]].flat().map((value) => /** @type {Headers[0]} */ ([text(name), text(value)])),
  );
}

/** @param {Headers} headers */
function hasTraceparent(headers) {
  return headers.some(([name]) => name.toLowerCase() === "traceparent");
}

/**
 * Returns a copy of a chunk of a body.
 * @param {string | ArrayBufferView} chunk
 * @param {unknown} [encoding]
 */
function copyOf(chunk, encoding) {
  return typeof chunk === "string" ? bytesOf(chunk, encoding) : Buffer.from(bytesOf(chunk));
}

/**
 * @param {string} origin
 * @param {string} target A path or, in a request to a proxy, a whole URL.
 */
function urlOf(origin, target) {
  return /^https?:\/\//.test(target) ? target : origin + target;
}

module.exports = { Exchange, copyOf, hasTraceparent, headerPairs, urlOf };
