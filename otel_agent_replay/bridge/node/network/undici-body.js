"use strict";
/** Copies the body of an undici request, in whichever form it was given, without holding any of it back. */

const { isChunk } = require("../bytes.js");
const { intercept } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");
const { copyOf } = require("./exchange.js");

/** @typedef {InstanceType<typeof import("./exchange.js").Exchange>} Exchange */

/**
 * @param {any} request
 * @param {Exchange} exchange
 * @param {import("./exchange.js").Headers} headers Gains those that undici derives from the body.
 */
function copyBody(request, exchange, headers) {
  const { body } = request;
  const kind = body?.[Symbol.toStringTag];
  if (body === null || Buffer.isBuffer(body)) {
    if (body) exchange.send(body);
    exchange.sent();
  } else if (kind === "FormData" || kind === "Blob" || kind === "File") {
    consume(request, exchange, encoded(body, headers));
  } else if (settings.is_replay) {
    consume(request, exchange, body);
  } else if (typeof body.pipe === "function") {
    watch(body, exchange);
  } else {
    request.body = readAhead(body, exchange);
  }
}

/**
 * Yields the bytes of a body that can be read more than once.
 * @param {any} body
 * @param {import("./exchange.js").Headers} headers
 */
async function* encoded(body, headers) {
  const response = scopes.muted(() => new Response(typeof body.stream === "function" ? body : builtInForm(body)));
  const type = response.headers.get("content-type");
  if (type && !headers.some(([name]) => name === "content-type")) headers.push(["content-type", type]);
  yield* response.body ?? [];
}

/** @param {Iterable<[string, any]>} foreign The form of another copy of undici, which `Response` does not accept. */
function builtInForm(foreign) {
  const form = new FormData();
  for (const [name, value] of foreign) form.append(name, value);
  return form;
}

/**
 * @param {any} request
 * @param {Exchange} exchange
 * @param {AsyncIterable<any>} chunks
 */
async function consume(request, exchange, chunks) {
  try {
    await null; // The handler has not been given its `abort` yet.
    for await (const chunk of chunks) {
      exchange.send(copyOf(chunk));
      if (!exchange.isSending) return;
    }
    exchange.sent();
  } catch (error) {
    if (settings.is_replay) request.abort(error); // In a recording, undici meets the same error.
  }
}

/**
 * Leaves a Node stream in place, since undici chooses its framing by the stream's state.
 * @param {import("node:stream").Readable} stream
 * @param {Exchange} exchange
 */
function watch(stream, exchange) {
  for (const name of ["_read", "emit"].filter((method) => method in stream)) {
    intercept(stream, name, (original, receiver, args) => {
      if (name === "emit" && args[0] === "data" && isChunk(args[1])) exchange.send(copyOf(args[1]));
      if (name === "emit" && args[0] === "end") exchange.sent();
      return scopes.using(exchange.scope, () => Reflect.apply(original, receiver, args));
    });
  }
}

/**
 * Returns an equivalent body. The original is read at once, up to the size limit, so that the request is known in full
 * even if its connection fails. `fetch` gives every body in this form.
 * @param {Iterable<any> | AsyncIterable<any>} body
 * @param {Exchange} exchange
 */
function readAhead(body, exchange) {
  const source = (async function* () {
    yield* body;
  })();
  /** @type {Promise<IteratorResult<any>>[]} */
  const ahead = [];

  function pull() {
    const pulled = source.next().then(({ done, value }) => {
      if (done) exchange.sent();
      if (done || !isChunk(value)) return { done, value };
      const chunk = copyOf(value);
      exchange.send(chunk);
      if (exchange.isSending) pull();
      return { done, value: chunk };
    });
    pulled.catch(() => {}); // undici meets the error when it gets this far.
    ahead.push(pulled);
  }

  pull();
  return (async function* () {
    try {
      for (let next; !(next = await (ahead.shift() ?? source.next())).done;) yield next.value;
    } finally {
      source.return().catch(() => {});
    }
  })();
}

module.exports = { copyBody };
