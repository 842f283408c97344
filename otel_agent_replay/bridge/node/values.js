"use strict";
/**
 * JavaScript values as typed JSON. Encoding calls none of the agent's code, and consumes nothing.
 *
 * No class can be found by its name. So an instance of one keeps its fields, to be shown and compared, and has an
 * opaque `prototype`. A tool's body runs in every replay if any part of its result is opaque.
 */

const { types } = require("node:util");
const { bytesOf } = require("./bytes.js");
const { forAgent } = require("./guard.js");

const TAG = "$type";
const MAX_DEPTH = 100;
const RealDate = Date;
/** @type {Record<string, string>} */
const FLOATS = { Infinity: "inf", "-Infinity": "-inf", NaN: "nan" };
const ERRORS = byName([
  ...[Error, AggregateError, DOMException, EvalError],
  ...[RangeError, ReferenceError, SyntaxError, TypeError, URIError],
]);
const TYPED_ARRAYS = byName([
  ...[Int8Array, Int16Array, Int32Array, BigInt64Array, Float32Array, Float64Array],
  ...[Uint8Array, Uint8ClampedArray, Uint16Array, Uint32Array, BigUint64Array],
]);
const TEXTS = byName([URL, URLSearchParams]);
// Thrown at an opaque part of an instance, which is then a client or a socket, and may hold credentials.
const NOT_DATA = Symbol("not data");

/** @typedef {(item: any) => any} Inner Encodes a part of a value. */

/**
 * @param {Function[]} classes
 * @returns {Map<string, any>}
 */
function byName(classes) {
  return new Map(classes.map((type) => [type.name, type]));
}

/**
 * @param {Map<string, any>} classes
 * @param {(value: any, inner: Inner) => any} encoder
 * @returns {[object, typeof encoder][]}
 */
function forEach(classes, encoder) {
  return Array.from(classes.values(), (type) => [type.prototype, encoder]);
}

/** @type {[object | null, (value: any, inner: Inner) => any][]} */
const BY_PROTOTYPE = [
  ...forEach(TYPED_ARRAYS, (array, inner) => tagged("TypedArray", Array.from(array, inner), array)),
  ...forEach(TEXTS, (value) => tagged("text", String(value), value)),
  [null, encodeFields],
  [Object.prototype, encodeFields],
  [Array.prototype, (array, inner) => Array.from(array, inner)],
  [Date.prototype, (date) => tagged("Date", date.toJSON())],
  [RegExp.prototype, (pattern) => tagged("RegExp", [pattern.source, pattern.flags])],
  [Set.prototype, (set, inner) => tagged("Set", Array.from(set, inner))],
  [Map.prototype, (map, inner) => tagged("Map", Array.from(map, inner))],
  [Buffer.prototype, encodeBytes],
  // As bytes, in which redaction finds text.
  [Uint8Array.prototype, (array) => tagged("TypedArray", encodeBytes(array), array)],
  [ArrayBuffer.prototype, (buffer) => tagged("TypedArray", encodeBytes(new Uint8Array(buffer)), buffer)],
];
const ENCODERS = new Map(BY_PROTOTYPE);

/** @param {unknown} value */
function encode(value) {
  return encodePart(value, [], false);
}

/**
 * @param {any} value
 * @param {object[]} ancestors
 * @param {boolean} isInInstance
 * @returns {any}
 */
function encodePart(value, ancestors, isInInstance) {
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (value === undefined) return tagged("undefined", null);
  if (typeof value === "number") return Number.isFinite(value) ? value : tagged("float", FLOATS[value]);
  if (typeof value === "bigint") return tagged("BigInt", String(value));
  const isOpen = typeof value === "object" && !types.isProxy(value);
  if (isOpen && ancestors.length < MAX_DEPTH && !ancestors.includes(value)) {
    const encoder = ENCODERS.get(Object.getPrototypeOf(value)) ?? (value instanceof Error ? encodeException : null);
    ancestors.push(value);
    try {
      return (encoder ?? encodeInstance)(value, (item) => encodePart(item, ancestors, isInInstance || !encoder));
    } catch {
      // It is opaque.
    } finally {
      ancestors.pop();
    }
  }
  if (isInInstance) throw NOT_DATA;
  return tagged("opaque", null, value);
}

/**
 * @param {any} object
 * @param {Inner} inner
 */
function encodeFields(object, inner) {
  const fields = Object.keys(object).map((name) => {
    const property = Object.getOwnPropertyDescriptor(object, name);
    return [name, inner(property?.get ?? property?.value)];
  });
  return Object.hasOwn(object, TAG) ? tagged("dict", fields) : Object.fromEntries(fields);
}

/**
 * @param {any} instance
 * @param {Inner} inner
 */
function encodeInstance(instance, inner) {
  const encoded = { ...tagged("object", encodeFields(instance, inner), instance), prototype: opaqueBase("Object") };
  const isCollection = types.isMap(instance) || types.isSet(instance);
  return isCollection ? { ...encoded, base: inner([...instance]) } : encoded;
}

/**
 * @param {any} error
 * @param {Inner} inner
 */
function encodeException(error, inner) {
  const base = [...ERRORS.values()].findLast((type) => error instanceof type);
  const fields = encodeFields(error, inner);
  return {
    ...tagged("error", [String(error.message)], error),
    ...(Object.keys(fields).length && { fields }),
    ...(error.name !== base.name && !Object.hasOwn(fields, "name") && { name: String(error.name) }),
    ...(Object.hasOwn(error, "cause") && { cause: inner(error.cause) }),
    ...(base === AggregateError && { errors: inner(error.errors) }),
    ...(Object.getPrototypeOf(error) !== base.prototype && { prototype: opaqueBase(base.name) }),
  };
}

/** @param {Uint8Array} bytes */
function encodeBytes(bytes) {
  return tagged("bytes", bytesOf(bytes).toString("base64"));
}

/** @param {string} name The built-in class from which a prototype inherits. */
function opaqueBase(name) {
  return { [TAG]: "opaque", class: `builtins:${name}`, value: null };
}

/**
 * @param {string} tag
 * @param {any} value
 * @param {any} [instance]
 */
function tagged(tag, value, instance) {
  if (instance === undefined) return { [TAG]: tag, value };
  const name = types.isProxy(instance) ? "Proxy" : Object.getPrototypeOf(instance)?.constructor?.name;
  return { [TAG]: tag, class: `builtins:${(typeof name === "string" && name) || "Object"}`, value };
}

/**
 * Encodes whatever was thrown, which need not be an error.
 * @param {unknown} thrown
 */
function encodeError(thrown) {
  const encoded = encode(thrown);
  return encoded?.[TAG] === "error" ? encoded : { [TAG]: "error", class: "builtins:thrown", value: [encoded] };
}

/** @type {Record<string, (value: any, whole: any) => any>} */
const DECODERS = {
  undefined: () => undefined,
  float: (text) => Number(text.replace("inf", "Infinity")),
  BigInt: (text) => BigInt(text),
  Date: (text) => new RealDate(text ?? NaN),
  RegExp: ([source, flags]) => new RegExp(source, flags),
  Set: (items) => new Set(decode(items)),
  Map: (pairs) => new Map(decode(pairs)),
  dict: (pairs) => Object.fromEntries(decode(pairs)),
  bytes: (text) => Buffer.from(text, "base64"),
  text: (text, whole) => (TEXTS.has(classOf(whole)) ? new (TEXTS.get(classOf(whole)))(text) : text),
  TypedArray: (items, whole) =>
    TYPED_ARRAYS.get(classOf(whole))?.from(decode(items)) ?? Uint8Array.from(decode(items)).buffer,
  error: (_, whole) => decodeError(whole),
};

/** @param {{ class: string }} encoded */
function classOf(encoded) {
  return encoded.class.slice(encoded.class.indexOf(":") + 1);
}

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
 * Returns the error, or else one of a new class with the same name and built-in base.
 * @param {any} encoded
 * @returns {any}
 */
function decodeError(encoded) {
  if (classOf(encoded) === "thrown") return forAgent(decode(encoded.value[0]));
  const base = ERRORS.get(classOf(encoded.prototype ?? encoded)) ?? Error;
  const message = encoded.message ?? encoded.value[0];
  const type = classOf(encoded) === base.name ? base : { [classOf(encoded)]: class extends base {} }[classOf(encoded)];
  const error =
    base === AggregateError ? new type(decode(encoded.errors ?? []), message) : new type(message, encoded.name);
  const define = (/** @type {string} */ name, /** @type {unknown} */ value, enumerable = false) =>
    Object.defineProperty(error, name, { value, enumerable, writable: true, configurable: true });
  if (encoded.name && error.name !== encoded.name) define("name", encoded.name);
  if ("cause" in encoded) define("cause", decode(encoded.cause));
  for (const [name, value] of Object.entries(decode(encoded.fields ?? {}))) define(name, value, true);
  return forAgent(error);
}

module.exports = { TAG, decode, decodeError, encode, encodeError };
