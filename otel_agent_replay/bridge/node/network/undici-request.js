"use strict";
/**
 * Records or replays one of undici's internal `Request` objects.
 *
 * A connection tells this object all that happens, and it tells the caller's handler in whichever API that has.
 */

const { intercept, wrap } = require("../intercept.js");
const scopes = require("../scope.js");
const { Exchange, hasTraceparent, headerPairs, urlOf } = require("./exchange.js");
const { copyBody } = require("./undici-body.js");

/** @typedef {import("../scope.js").Scope} Scope */

// undici 8 renamed the methods, and kept their parameters.
const OLD_NAMES = { start: "onConnect", head: "onHeaders", data: "onData", end: "onComplete", error: "onError" };
const NEW_NAMES = {
  start: "onRequestStart",
  head: "onResponseStart",
  data: "onResponseData",
  end: "onResponseEnd",
  error: "onResponseError",
};

/**
 * @param {any} request
 * @param {Scope} scope
 */
function open(request, scope) {
  const { method, origin, path, host, contentType } = request;
  const url = urlOf(origin, path);
  const headers = headerPairs(request.headers).map(([name, value]) => [name.toLowerCase(), value]);
  // A proxy agent spells out the host that is otherwise implied.
  if (host && host !== URL.parse(url)?.host) headers.push(["host", host]);
  if (contentType && !headers.some(([name]) => name === "content-type")) headers.push(["content-type", contentType]);
  const head = { method, url, headers: /** @type {import("./exchange.js").Headers} */ (headers) };
  const exchange = new Exchange(scope, () => head);
  scopes.using(scope, () => copyBody(request, exchange, head.headers));
  return { exchange, headers: head.headers, names: "onHeaders" in request ? OLD_NAMES : NEW_NAMES };
}

/**
 * @param {any} request
 * @param {Scope} scope
 * @param {any} handler
 */
function record(request, scope, handler) {
  const { exchange, headers, names } = open(request, scope);
  if (exchange.traceparent && !hasTraceparent(headers)) request.headers.push("traceparent", exchange.traceparent);
  const isFetch = headers.some(([name]) => name === "sec-fetch-mode");

  /**
   * @param {string} name
   * @param {(args: any[]) => void} observe
   */
  function before(name, observe) {
    intercept(request, name, (original, receiver, args) => {
      observe(args);
      return exchange.tell(() => Reflect.apply(original, receiver, args), name === names.head);
    });
  }

  before(names.start, (args) => {
    args[0] = wrap(args[0], (abort, _, [reason]) => {
      exchange.aborted(reason);
      return abort(reason);
    });
  });
  if ("onQueuedAbort" in request) before("onQueuedAbort", ([reason]) => exchange.aborted(reason));
  before(names.head, ([status, raw, , reason = ""]) => {
    const flat = Array.isArray(raw) ? raw : Object.entries(raw).flat(); // HTTP/2 gives an object.
    if (status >= 200) exchange.answered({ status, reason, headers: headerPairs(flat) });
  });
  before(names.data, ([chunk]) => exchange.received(chunk, isFetch || (handler.res && !handler.res.readableFlowing)));
  before(names.end, () => exchange.completed());
  before(names.error, ([error]) => exchange.failed(error));
}

/**
 * @param {any} request
 * @param {Scope} scope
 */
function replay(request, scope) {
  const { exchange, names } = open(request, scope);

  function fail(/** @type {unknown} */ error) {
    if (!request.aborted && !request.completed) request[names.error](error);
  }
  function abort(/** @type {unknown} */ reason) {
    const error = reason ?? new DOMException("Request aborted", "AbortError");
    exchange.aborted(error);
    fail(error);
  }

  exchange.replayTo({
    onHead({ status, reason, headers }) {
      const raw = headers.flat().map((text) => Buffer.from(text, "latin1"));
      request.onRequestSent();
      request.onResponseStarted();
      return request[names.head](status, raw, () => exchange.resume(), reason);
    },
    onData: (chunk) => request[names.data](chunk),
    onEnd: () => request[names.end]([]),
    onError: fail,
  });
  try {
    request[names.start](abort);
  } catch (error) {
    abort(error);
  }
}

module.exports = { record, replay };
