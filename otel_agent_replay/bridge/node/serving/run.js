"use strict";
/** The run of one inbound request: its scope, a copy of its response, and its end. */

const { bytesOf, isChunk } = require("../bytes.js");
const channel = require("../channel.js");
const { intercept, listener, observe } = require("../intercept.js");
const scopes = require("../scope.js");
const turns = require("../turns.js");
const values = require("../values.js");
const { Work } = require("../work.js");

/** @typedef {import("node:http").IncomingMessage} Request */
/** @typedef {import("node:http").ServerResponse} Response */

/** @type {WeakMap<object, RequestRun>} */
const runsByWork = new WeakMap();
/** @type {RequestRun | undefined} The one whose handler has just thrown, which takes its scope off the stack. */
let thrower;

class RequestRun {
  #work = new Work();
  #hasResponded = false;
  #isEnding = false;

  /**
   * @param {string} id
   * @param {string} [traceId]
   */
  constructor(id, traceId) {
    this.id = id;
    /** @type {import("../scope.js").Scope} */
    this.scope = { inside: id, traceId, work: this.#work };
    /** The event of a client that leaves before the response has ended. */
    this.hangUp = { inside: id, name: "hang-up", ms: 0 };
    runsByWork.set(this.#work, this);
  }

  /**
   * @param {Request} request
   * @param {Response} response
   * @param {() => unknown} handle Calls the server's listeners.
   */
  serve(request, response, handle) {
    // Their events come from the connection, which serves other requests too.
    for (const stream of [request, response]) {
      intercept(stream, "emit", (emit, receiver, args) =>
        scopes.using(this.scope, () => Reflect.apply(emit, receiver, args)),
      );
    }
    this.#copy(response);
    const { socket } = request;
    const onClose = listener(() => {
      if (!this.#hasResponded && (socket.readableEnded || socket.errored)) turns.take(this.hangUp);
      this.#endAfterWork();
    });
    response.once("close", onClose);
    thrower = this;
    scopes.using(this.scope, handle);
    thrower = undefined;
  }

  /**
   * Each part is reported before the client can have it, since the server may be stopped right after.
   * @param {Response} response
   */
  #copy(response) {
    intercept(response, "_storeHeader", (original, receiver, args) => {
      Reflect.apply(original, receiver, args);
      channel.send({ type: "response_head", id: this.id, status: receiver.statusCode, head: receiver._header });
    });
    for (const name of ["write", "end"]) {
      observe(response, name, ([chunk, encoding]) => {
        if (!this.#hasResponded && isChunk(chunk)) {
          channel.queue({ type: "response_body", id: this.id }, bytesOf(chunk, encoding));
        }
        if (name === "end") this.#respond({});
      });
    }
  }

  /** @param {import("../channel.js").Message} outcome */
  #respond(outcome) {
    if (this.#hasResponded) return;
    this.#hasResponded = true;
    channel.send({ type: "response_end", id: this.id, ...outcome });
    this.#endAfterWork();
  }

  /** @param {unknown} error */
  fail(error) {
    this.#respond({ error: values.encodeError(error) });
  }

  #endAfterWork() {
    if (this.#isEnding) return;
    this.#isEnding = true;
    scopes.muted(async () => {
      await null; // The response's head, and the agent's own listeners, may be still to come.
      await this.#work.done(() => channel.send({ type: "lingering", id: this.id }));
      this.#respond({});
      this.#work.hasEnded = true;
      channel.send({ type: "served", id: this.id });
    });
  }
}

/**
 * Ends the run whose code has thrown an exception that nothing catches.
 * @param {unknown} error
 */
function failCurrentRun(error) {
  const work = scopes.current()?.work;
  const run = thrower ?? (work && runsByWork.get(work));
  thrower = undefined;
  if (!process.listenerCount("uncaughtException")) run?.fail(error);
}

module.exports = { RequestRun, failCurrentRun };
