"use strict";
/** `fetch`, at undici's global dispatcher. */

const { buffer } = require("node:stream/consumers");
const calls = require("../calls.js");
const scopes = require("../scope.js");
const values = require("../values.js");

const GLOBAL_DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function install() {
  new Headers(); // Loads undici, which creates the dispatcher.
  const agent = Object.getPrototypeOf(Reflect.get(globalThis, GLOBAL_DISPATCHER));
  const dispatch = agent.dispatch;
  agent.dispatch = function (/** @type {any} */ options, /** @type {any} */ handler) {
    if (!scopes.current()) return dispatch.call(this, options, handler);
    send(options, handler, (...args) => dispatch.apply(this, args)).catch((error) => handler.onError(error));
    return true;
  };
}

/**
 * @param {any} options
 * @param {any} handler
 * @param {(options: any, handler: any) => void} dispatch
 */
async function send(options, handler, dispatch) {
  const body = options.body ? await buffer(options.body) : undefined;
  const url = options.origin + options.path;
  const call = calls.begin(
    () => ({ type: "request", method: options.method, url, headers: Object.entries(options.headers) }),
    body,
  );
  if (!call) return dispatch({ ...options, body }, handler);
  if (!call.performs) return play(call, handler);
  /** @type {import("../calls.js").Phase} */
  let phase = "answer";
  const copying = {
    onConnect: handler.onConnect.bind(handler),
    onHeaders(
      /** @type {number} */ status,
      /** @type {Buffer[]} */ raw,
      /** @type {any} */ resume,
      /** @type {string} */ reason,
    ) {
      const texts = raw.map((bytes) => bytes.toString("latin1"));
      const headers = texts.flatMap((name, position) => (position % 2 ? [] : [[name, texts[position + 1]]]));
      call.report("answer", { value: { status, reason, headers } });
      phase = "next";
      return handler.onHeaders(status, raw, resume, reason);
    },
    onData(/** @type {Buffer} */ chunk) {
      call.report("next", {}, chunk);
      return handler.onData(chunk);
    },
    onComplete(/** @type {any} */ trailers) {
      call.report("next", { end: true });
      handler.onComplete(trailers);
    },
    onError(/** @type {Error} */ error) {
      call.report(phase, { error: values.encodeError(error) });
      handler.onError(error);
    },
  };
  scopes.muted(() => dispatch({ ...options, body }, copying));
}

/**
 * @param {import("../calls.js").Call} call
 * @param {any} handler
 */
async function play(call, handler) {
  handler.onConnect(() => call.close());
  const { status, reason, headers } = calls.unwrap(await call.recorded("answer"));
  const raw = headers.flat().map((/** @type {string} */ text) => Buffer.from(text, "latin1"));
  handler.onHeaders(status, raw, () => {}, reason);
  for (let piece; !(piece = await call.recorded("next")).end;) {
    if ("error" in piece) calls.unwrap(piece);
    handler.onData(piece.data);
  }
  handler.onComplete([]);
}

module.exports = { install };
