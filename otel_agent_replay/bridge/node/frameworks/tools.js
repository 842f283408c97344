"use strict";
/** A call of a tool as a step, whether it returns, throws or streams. */

const calls = require("../calls.js");
const scopes = require("../scope.js");
const values = require("../values.js");
const steps = require("./steps.js");

/** @typedef {import("../calls.js").Call} Call */

/**
 * @typedef {object} ToolCall
 * @property {string} name
 * @property {unknown} input
 * @property {string} [callId]
 * @property {unknown} [description]
 * @property {boolean} takesContext The body may change the framework's context, so it runs in every replay.
 */

// The tag of a stream's last item, if that is what its generator returned.
const RETURNED = "returned";

/**
 * Records or replays a tool's call. Returns a promise, or an async generator for a stream.
 * @param {() => ToolCall} describe
 * @param {() => any} perform
 * @param {(result: any) => boolean} [isStream] Whether the framework iterates over this result.
 */
function callTool(describe, perform, isStream = () => false) {
  const outer = scopes.current();
  const tool = outer && steps.tryInspect(describe);
  // One framework's tool may wrap another's.
  const call = tool && tool.name !== outer.tool && steps.begin(() => stepOf(tool));
  if (!call) return perform();
  if (!call.performs) return call.opened.streams ? playStream(call) : call.recorded("finish").then(calls.unwrap);
  const inBody = steps.bodyOf(call, tool.name);

  const fail = async (/** @type {unknown} */ error) => {
    await steps.settle(call, "finish", { error: values.encodeError(error) });
    throw error;
  };
  const finish = async (/** @type {any} */ value) => {
    if (isStream(value)) return relayStream(call, value, inBody);
    await steps.settle(call, "finish", { value: values.encode(value) });
    return value;
  };
  try {
    const result = inBody(perform);
    // A query builder starts its work only when it is awaited.
    return isStream(result) ? relayStream(call, result, inBody) : inBody(async () => result).then(finish, fail);
  } catch (error) {
    return fail(error);
  }
}

/** @param {ToolCall} tool */
function stepOf({ name, input, callId, description, takesContext }) {
  const attributes = Object.entries({ "gen_ai.tool.call.id": callId, "gen_ai.tool.description": description });
  const isObject = input !== null && typeof input === "object" && Object.getPrototypeOf(input) === Object.prototype;
  return {
    kind: "tool",
    name: String(name),
    input: isObject ? input : { input },
    attributes: Object.fromEntries(attributes.filter(([, value]) => value && typeof value === "string")),
    rerun: takesContext,
    has_body: true,
  };
}

/**
 * @param {Call} call
 * @param {any} stream An async iterable or iterator.
 * @param {ReturnType<typeof steps.bodyOf>} inBody
 */
async function* relayStream(call, stream, inBody) {
  const iterator = inBody(() => stream[Symbol.asyncIterator]?.() ?? stream);
  let isDone = false;
  await steps.settle(call, "answer", { value: null });
  try {
    for (;;) {
      const { done, value } = await inBody(() => iterator.next());
      isDone = done;
      if (!done) {
        await steps.settle(call, "next", { value: values.encode(value) });
        yield value;
        continue;
      }
      if (value !== undefined) call.report("next", { value: { [values.TAG]: RETURNED, value: values.encode(value) } });
      await steps.settle(call, "next", { end: true });
      return value;
    }
  } catch (error) {
    await steps.settle(call, "next", { error: values.encodeError(error) });
    throw error;
  } finally {
    if (!isDone) await inBody(() => iterator.return?.());
    call.close();
  }
}

/** @param {Call} call */
async function* playStream(call) {
  let returned;
  try {
    calls.unwrap(await call.recorded("answer"));
    for (let piece; !(piece = await call.recorded("next")).end;) {
      if (piece.value?.[values.TAG] === RETURNED) returned = calls.unwrap(piece);
      else yield calls.unwrap(piece);
    }
    return returned;
  } finally {
    call.close();
  }
}

/**
 * Returns whether a function declares a second parameter. Its `length` omits defaults and rest parameters.
 * @param {Function} body
 */
function takesSecondArgument(body) {
  if (body.length > 1) return true;
  const source = Function.prototype.toString.call(body);
  if (/^(async\s+)?[\w$]+\s*=>/.test(source)) return false;
  let depth = 0;
  for (const [token] of source.slice(source.indexOf("(")).matchAll(/[()[\]{}]|\.\.\.|,(?!\s*\))/g)) {
    if ("([{".includes(token)) depth++;
    else if (")]}".includes(token)) depth--;
    else if (depth === 1) return true;
    if (depth === 0) break;
  }
  return /\barguments\b/.test(source);
}

/**
 * Returns a copy of a tool or of its options whose `execute` is a step. The original may be frozen, or shared.
 * @param {any} tool
 * @param {(...args: any[]) => ToolCall} describe Is given the arguments of `execute`.
 * @param {(result: any) => boolean} [isStream]
 */
function withSteps(tool, describe, isStream) {
  if (typeof tool?.execute !== "function") return tool;
  const execute = new Proxy(tool.execute, {
    apply: (body, receiver, args) =>
      callTool(
        () => describe(...args),
        () => Reflect.apply(body, receiver === copy ? tool : receiver, args),
        isStream,
      ),
  });
  // A class's getters may read private fields, which a copy lacks.
  const isPlain = Object.getPrototypeOf(tool) === Object.prototype;
  const inherited = new Proxy(Object.getPrototypeOf(tool) ?? {}, {
    get(_, name) {
      const value = tool[name];
      return typeof value === "function" && name !== "constructor" ? value.bind(tool) : value;
    },
  });
  /** @type {object} */
  const copy = Object.create(isPlain ? Object.prototype : inherited, {
    ...Object.getOwnPropertyDescriptors(tool),
    execute: { value: execute, enumerable: true, writable: true, configurable: true },
  });
  return copy;
}

module.exports = { callTool, takesSecondArgument, withSteps };
