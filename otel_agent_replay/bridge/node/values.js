"use strict";
/** JavaScript values as typed JSON. Encoding calls no getter, and consumes nothing. */

const { types } = require("node:util");

const TAG = "$type";
const MAX_DEPTH = 100;
const RealDate = Date;

/**
 * @param {any} value
 * @param {object[]} [ancestors]
 * @returns {any}
 */
function encode(value, ancestors = []) {
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (value === undefined) return tagged("undefined", null);
  if (typeof value === "number") return Number.isFinite(value) ? value : tagged("float", String(value));
  if (typeof value === "bigint") return tagged("BigInt", String(value));
  if (typeof value !== "object" || ancestors.length >= MAX_DEPTH || ancestors.includes(value)) return opaque(value);
  const inner = (/** @type {any} */ item) => encode(item, [...ancestors, value]);
  if (Array.isArray(value)) return Array.from(value, inner);
  if (types.isDate(value)) return tagged("Date", value.toJSON());
  if (types.isSet(value)) return tagged("Set", Array.from(value, inner));
  if (types.isMap(value)) return tagged("Map", Array.from(value, inner));
  if (Buffer.isBuffer(value)) return tagged("bytes", value.toString("base64"));
  const fields = Object.entries(value).map(([name, item]) => [name, inner(item)]);
  if (value instanceof Error) {
    if (value instanceof DOMException) return tagged("error", [value.message, value.name], value);
    if (value instanceof AggregateError) fields.push(["errors", inner(value.errors)]);
    const error = { ...tagged("error", [value.message], value), fields: Object.fromEntries(fields) };
    return "cause" in value ? { ...error, cause: inner(value.cause) } : error;
  }
  if (![Object.prototype, null].includes(Object.getPrototypeOf(value))) return opaque(value);
  return TAG in value ? tagged("dict", fields) : Object.fromEntries(fields);
}

/**
 * @param {string} tag
 * @param {any} value
 * @param {any} [instance]
 */
function tagged(tag, value, instance) {
  const name = instance === undefined ? {} : { class: `builtins:${instance.constructor?.name ?? "Object"}` };
  return { [TAG]: tag, ...name, value };
}

/** @param {any} value */
function opaque(value) {
  return tagged("opaque", null, value);
}

/**
 * Encodes whatever was thrown, which need not be an error.
 * @param {unknown} thrown
 */
function encodeError(thrown) {
  return thrown instanceof Error
    ? encode(thrown)
    : { [TAG]: "error", class: "builtins:thrown", value: [encode(thrown)] };
}

/** @type {Record<string, (value: any, whole: any) => any>} */
const DECODERS = {
  undefined: () => undefined,
  float: (text) => Number(text),
  BigInt: (text) => BigInt(text),
  Date: (text) => new RealDate(text ?? NaN),
  Set: (items) => new Set(decode(items)),
  Map: (pairs) => new Map(decode(pairs)),
  dict: (pairs) => Object.fromEntries(decode(pairs)),
  bytes: (text) => Buffer.from(text, "base64"),
  error: (_, whole) => decodeError(whole),
};

/**
 * @param {any} value
 * @returns {any}
 */
function decode(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map(decode);
  if (!(TAG in value)) return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, decode(item)]));
  return Object.hasOwn(DECODERS, value[TAG]) ? DECODERS[value[TAG]](value.value, value) : decode(value.value);
}

/**
 * @param {any} encoded
 * @returns {any}
 */
function decodeError(encoded) {
  const name = encoded.class.split(":").at(-1);
  if (name === "thrown") return decode(encoded.value[0]);
  if (name === "DOMException") return new DOMException(...encoded.value);
  const builtIn = Reflect.get(globalThis, name);
  const error = new Error(
    encoded.message ?? encoded.value[0],
    "cause" in encoded ? { cause: decode(encoded.cause) } : {},
  );
  const isBuiltIn = builtIn === Error || builtIn?.prototype instanceof Error;
  Object.setPrototypeOf(error, (isBuiltIn ? builtIn : { [name]: class extends Error {} }[name]).prototype);
  return Object.assign(error, decode(encoded.fields ?? {}));
}

module.exports = { decode, decodeError, encode, encodeError };
