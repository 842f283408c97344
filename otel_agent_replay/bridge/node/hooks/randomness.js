"use strict";
/** Random values. `Math.random` and UUIDs are recorded. Other entropy may be a key, so only its call site is. */

const crypto = require("node:crypto");
const { bytesOf } = require("../bytes.js");
const channel = require("../channel.js");
const idPackages = require("../id-packages.js");
const { intercept, wrap } = require("../intercept.js");
const reads = require("../reads.js");
const settings = require("../settings.js");

// As much of a draw as the bridge needs to recognise it in a request. It is not stored.
const PREFIX_BYTES = 6;

function install() {
  idPackages.install();
  const webCrypto = Object.getPrototypeOf(crypto.webcrypto);
  for (const [owner, name, source] of [
    [Math, "random", "Math.random"],
    [crypto, "randomUUID", "uuid"],
    [webCrypto, "randomUUID", "uuid"],
  ]) {
    intercept(owner, name, function hook(original, receiver, args) {
      const live = Reflect.apply(original, receiver, args);
      return reads.read(source, reads.locate(hook), live);
    });
  }
  hookBytes(webCrypto, "getRandomValues", (array) => bytesOf(array));
  hookBytes(crypto, "randomBytes", (buffer) => buffer);
  hookBytes(crypto, "randomFillSync", filledPart);
  hookBytes(crypto, "randomFill", filledPart);
  hookDraw(crypto, "randomInt", (place, live, args) => {
    const bytes = Buffer.alloc(16);
    if (!draw(place, bytes, { isReal: false })) return live;
    const [minimum, maximum] = typeof args[1] === "number" ? args : [0, args[0]];
    return minimum + Number(BigInt(`0x${bytes.toString("hex")}`) % BigInt(maximum - minimum));
  });
}

/**
 * Hooks a function that returns entropy, or passes it to a callback.
 * @param {any} owner
 * @param {string} name
 * @param {(place: import("../reads.js").Place, live: any, args: any[]) => any} onDraw Returns the agent's value.
 */
function hookDraw(owner, name, onDraw) {
  intercept(owner, name, function hook(original, receiver, args) {
    const place = reads.locate(hook);
    if (!place) return Reflect.apply(original, receiver, args);
    const callback = args.at(-1);
    if (typeof callback !== "function") return onDraw(place, Reflect.apply(original, receiver, args), args);
    const given = args.slice(0, -1);
    const hooked = wrap(callback, (deliver, _, [error, live]) =>
      error ? deliver(error) : deliver(error, onDraw(place, live, given)),
    );
    return original.call(receiver, ...given, hooked);
  });
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(result: any, args: any[]) => Uint8Array} drawnBytes
 */
function hookBytes(owner, name, drawnBytes) {
  hookDraw(owner, name, (place, result, args) => {
    draw(place, drawnBytes(result, args));
    return result;
  });
}

/**
 * Notes a draw. A probe overwrites the bytes, to tell such values from others. Returns whether it has.
 * @param {import("../reads.js").Place} place
 * @param {Uint8Array} bytes
 */
function draw(place, bytes, { isReal = true } = {}) {
  const message = { type: "entropy", ...place, size: bytes.length };
  const prefix = isReal ? bytes.subarray(0, PREFIX_BYTES) : undefined;
  if (!settings.is_replay) {
    channel.queue(message, prefix);
    return false;
  }
  const { data } = channel.askSync(message, prefix);
  bytes.set(data);
  return data.length > 0;
}

/**
 * @param {any} buffer
 * @param {any[]} args Those of `randomFill`, which counts in elements.
 */
function filledPart(buffer, [, offset = 0, size]) {
  const width = buffer.BYTES_PER_ELEMENT ?? 1;
  return bytesOf(buffer).subarray(offset * width, size === undefined ? undefined : (offset + size) * width);
}

module.exports = { install };
