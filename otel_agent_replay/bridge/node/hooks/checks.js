"use strict";
/** The checks that a service makes of its caller's credentials. A replay repeats their outcomes without the keys. */

const crypto = require("node:crypto");
const { bytesOf } = require("../bytes.js");
const callers = require("../callers.js");
const channel = require("../channel.js");
const { intercept, wrap } = require("../intercept.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

/** @typedef {import("../channel.js").Message} Message */

// The bridge looks at no more, which are such as the rounds of a password's hash.
const MAX_SIGNATURES = 256;

function install() {
  const subtle = Object.getPrototypeOf(crypto.webcrypto.subtle);
  hook(crypto, "timingSafeEqual", (inside, isEqual, [first, second]) =>
    decide({ type: "comparison", inside, other: base64(second) }, bytesOf(first), isEqual),
  );
  hook(crypto, "createHmac", (inside, hmac, [, key, options]) =>
    hookEnd(hmac, "digest", (content, digest, [encoding]) => {
      const secret = typeof key === "string" ? bytesOf(key, options?.encoding) : key;
      const bytes = sign(inside, secret, content, bytesOf(digest, encoding));
      return typeof digest === "string" ? bytes.toString(encoding) : bytes;
    }),
  );
  hook(crypto, "createVerify", (inside, verifier, [algorithm]) =>
    hookEnd(verifier, "verify", (content, isValid, [key]) => verify(inside, algorithm, key, content, isValid)),
  );
  hook(crypto, "verify", (inside, isValid, [algorithm, content, key]) =>
    verify(inside, algorithm, key, bytesOf(content), isValid),
  );
  hook(subtle, "verify", (inside, isValid, [, key, , content]) =>
    verify(inside, `${key.algorithm.name}${key.algorithm.hash?.name ?? ""}`, key, bytesOf(content), isValid),
  );
  hook(subtle, "sign", (inside, digest, [, key, content]) =>
    key.type === "secret" ? Uint8Array.from(sign(inside, key, bytesOf(content), bytesOf(digest))).buffer : digest,
  );
}

/**
 * Replaces what a function returns, resolves to or passes to its callback while a request is being served.
 * @param {object} owner
 * @param {string} name
 * @param {(inside: string, result: any, args: any[]) => unknown} replace
 */
function hook(owner, name, replace) {
  intercept(owner, name, function check(original, receiver, args) {
    const scope = scopes.current();
    if (!scope?.work || callers.caller(check).code === "housekeeping") return Reflect.apply(original, receiver, args);
    const replaced = (/** @type {unknown} */ result) => replace(scope.inside, result, args);
    if (typeof args.at(-1) === "function") {
      const callback = wrap(args.at(-1), (deliver, _, [error, result]) =>
        error ? deliver(error) : deliver(error, replaced(result)),
      );
      return Reflect.apply(original, receiver, args.with(-1, callback));
    }
    const result = Reflect.apply(original, receiver, args);
    return result instanceof Promise ? result.then(replaced) : replaced(result);
  });
}

/**
 * Replaces the result of the method that ends a series of `update` calls.
 * @param {object} stream
 * @param {string} name
 * @param {(content: Buffer, result: any, args: any[]) => unknown} replace
 */
function hookEnd(stream, name, replace) {
  /** @type {Buffer[]} */
  const chunks = [];
  intercept(stream, "update", (update, receiver, [chunk, encoding]) => {
    const result = update.call(receiver, chunk, encoding);
    chunks.push(Buffer.from(bytesOf(chunk, encoding)));
    return result;
  });
  intercept(stream, name, (end, receiver, args) =>
    replace(Buffer.concat(chunks.splice(0)), Reflect.apply(end, receiver, args), args),
  );
  return stream;
}

/**
 * Returns an HMAC as the service is to get it. In a replay, one that the caller presented is its stand-in.
 * @param {string} inside
 * @param {unknown} key
 * @param {Buffer} content
 * @param {Buffer} digest
 * @returns {Buffer}
 */
function sign(inside, key, content, digest) {
  const scope = scopes.current();
  if (!scope || scopes.count(scope, "signature") > MAX_SIGNATURES) return digest;
  const reply = channel.exchange({ type: "signature", inside, secret: secretOf(key), digest: base64(digest) }, content);
  return settings.is_replay ? Buffer.from(reply.data) : digest;
}

/**
 * @param {string} inside
 * @param {unknown} algorithm
 * @param {any} key In any of the forms that Node takes.
 * @param {Buffer} content
 * @param {boolean} isValid
 */
function verify(inside, algorithm, key, content, isValid) {
  const inner = key.key?.type ? key.key : key;
  const described = inner.type === "secret" ? { secret: secretOf(inner) } : { public_key: publicKeyOf(inner) };
  return decide({ type: "verification", inside, algorithm: String(algorithm), ...described }, content, isValid);
}

/**
 * @param {Message} check
 * @param {Buffer} data
 * @param {boolean} hasPassed
 */
function decide(check, data, hasPassed) {
  return channel.exchange({ ...check, has_passed: hasPassed }, data).has_passed ?? hasPassed;
}

/** @param {any} key */
function secretOf(key) {
  return base64(key.type === "secret" ? keyObjectOf(key).export() : key);
}

/** @param {any} key */
function publicKeyOf(key) {
  const given = keyObjectOf(key);
  const publicKey =
    given instanceof crypto.KeyObject && given.type === "public" ? given : crypto.createPublicKey(given);
  return base64(publicKey.export({ type: "spki", format: "der" }));
}

/** @param {any} key */
function keyObjectOf(key) {
  return key[Symbol.toStringTag] === "CryptoKey" ? crypto.KeyObject.from(key) : key;
}

/** @param {any} bytes */
function base64(bytes) {
  return bytesOf(bytes).toString("base64");
}

module.exports = { install };
