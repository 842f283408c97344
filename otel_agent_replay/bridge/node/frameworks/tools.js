"use strict";
/** A call of a tool as a step, whether it returns, throws or streams. */

const calls = require("../calls.js");
const { forAgent } = require("../guard.js");
const { wrap } = require("../intercept.js");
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

// The tag of a stream's last item, which is what its generator returned. It gives the stream's end a turn.
const RETURNED = "returned";

/**
 * Records or replays a tool's call. Returns a promise, or an async generator for a stream.
 * @param {() => ToolCall} describe
 * @param {() => any} perform
 * @param {(result: any) => boolean} [isStream] Whether the framework iterates over this result.
 */
function callTool(describe, perform, isStream = () => false) {
  const [call, inBody] = beginTool(describe);
  if (!call) return perform();
  if (!call.performs) return call.opened.streams ? playStream(call) : call.recorded("finish").then(calls.unwrap);

  const fail = async (/** @type {unknown} */ error) => {
    await steps.settle(call, "finish", steps.failure(error));
    throw forAgent(error);
  };
  const finish = async (/** @type {any} */ value) => {
    if (isStream(value)) return relayStream(call, value, inBody);
    await steps.settle(call, "finish", { value: steps.encode(value) });
    return value;
  };
  let result;
  try {
    result = inBody(perform);
  } catch (error) {
    return fail(error);
  }
  // A query builder starts its work only when it is awaited.
  return isStream(result) ? relayStream(call, result, inBody) : inBody(async () => result).then(finish, fail);
}

/**
 * Like `callTool`, for a function that is not async.
 * @param {() => ToolCall} describe
 * @param {() => any} perform
 */
function callToolSync(describe, perform) {
  const [call, inBody] = beginTool(describe);
  return call ? steps.finishSync(call, () => inBody(perform)) : perform();
}

/**
 * @param {() => ToolCall} describe
 * @returns {[Call, ReturnType<typeof steps.bodyOf>] | [null, null]}
 */
function beginTool(describe) {
  const outer = scopes.current();
  const tool = outer && steps.tryInspect(describe);
  // One framework's tool may wrap another's.
  const call = tool && tool.name !== outer.tool && steps.begin(() => stepOf(tool));
  return call ? [call, steps.bodyOf(call, tool.name)] : [null, null];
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
        await steps.settle(call, "next", { value: steps.encode(value) });
        yield value;
        continue;
      }
      await steps.settle(call, "next", { value: { [values.TAG]: RETURNED, value: steps.encode(value) } });
      return value;
    }
  } catch (error) {
    await steps.settle(call, "next", steps.failure(error));
    throw error;
  } finally {
    if (!isDone) await inBody(() => iterator.return?.());
    call.close(isDone);
  }
}

/** @param {Call} call */
async function* playStream(call) {
  let isDone = false;
  try {
    calls.unwrap(await call.recorded("answer"));
    for (let piece; !(piece = await call.recorded("next")).end;) {
      isDone = piece.value?.[values.TAG] === RETURNED;
      if (isDone) return calls.unwrap(piece);
      yield calls.unwrap(piece);
    }
  } finally {
    call.close(isDone);
  }
}

/**
 * Returns the start of each parameter that a function declares. Its `length` omits defaults and rest parameters.
 * @param {Function} body
 */
function parametersOf(body) {
  const source = Function.prototype.toString.call(body);
  const bare = /^(?:async\s+)?([\w$]+)\s*=>/.exec(source);
  if (bare) return [bare[1]];
  const parameters = [];
  let depth = 0;
  for (const [, mark, next] of source.slice(source.indexOf("(")).matchAll(/([()[\]{},])\s*(?=([.\w$]+|.|$))/g)) {
    depth += Number("([{".includes(mark)) - Number(")]}".includes(mark));
    if (depth === 0) break;
    if (depth === 1 && "(,".includes(mark) && next !== ")") parameters.push(next);
  }
  return parameters;
}

/** @param {Function} body */
function takesSecondArgument(body) {
  const parameters = parametersOf(body);
  return body.length > 1 || parameters.length > 1 || Boolean(parameters[0]?.startsWith("..."));
}

/**
 * Returns a copy of a tool or of its options whose `execute` is a step. The original may be frozen, or shared.
 * @param {any} tool
 * @param {(...args: any[]) => ToolCall} describe Is given the arguments of `execute`.
 * @param {(result: any) => boolean} [isStream]
 */
function withSteps(tool, describe, isStream) {
  if (typeof tool?.execute !== "function") return tool;
  const execute = wrap(tool.execute, (body, receiver, args) =>
    callTool(
      () => describe(...args),
      () => Reflect.apply(body, receiver === copy ? tool : receiver, args),
      isStream,
    ),
  );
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

module.exports = { callTool, callToolSync, parametersOf, takesSecondArgument, withSteps };
