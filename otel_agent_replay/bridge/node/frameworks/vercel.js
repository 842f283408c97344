"use strict";
/** The Vercel AI SDK. A call of `generateText` or `streamText` that offers tools is an agent. */

const { intercept, wrap } = require("../intercept.js");
const { Invocation, invoke } = require("./agents.js");
const { takesSecondArgument, withSteps } = require("./tools.js");

// Carries an agent's id to the function that it calls.
const AGENT_ID = Symbol("agent id");

/**
 * @param {string} name
 * @param {any} tool
 */
function toolWithSteps(name, tool) {
  const describe = (/** @type {unknown} */ input, /** @type {any} */ options) => {
    // The other options are only read.
    const context = options?.context ?? options?.experimental_context ?? options?.experimental_sandbox;
    const takesContext = context !== undefined && takesSecondArgument(tool.execute);
    return { name, input, callId: options?.toolCallId, description: tool.description, takesContext };
  };
  return withSteps(tool, describe, (result) => typeof result?.[Symbol.asyncIterator] === "function");
}

/**
 * Returns a replacement for one of the SDK's functions.
 * @param {Function} sdkFunction
 * @param {(describe: () => import("./agents.js").AgentRequest, options: any, original: Function) => unknown} runAgent
 */
function asAgent(sdkFunction, runAgent) {
  return wrap(sdkFunction, (original, receiver, args) => {
    const [options] = args;
    const tools = Object.entries(options?.tools ?? {}).map(([name, tool]) => [name, toolWithSteps(name, tool)]);
    if (!tools.length && !options?.[AGENT_ID]) return Reflect.apply(original, receiver, args);
    const describe = () => ({
      name: options[AGENT_ID] ?? (options.telemetry ?? options.experimental_telemetry)?.functionId ?? sdkFunction.name,
      input: options.prompt ?? options.messages,
    });
    return runAgent(describe, { ...options, tools: options.tools && Object.fromEntries(tools) }, original);
  });
}

/** @param {Function} generateText */
function hookGenerate(generateText) {
  return asAgent(generateText, (describe, options, original) =>
    invoke(
      describe,
      () => original(options),
      (result) => result.text,
    ),
  );
}

/** @param {Function} streamText */
function hookStream(streamText) {
  return asAgent(streamText, (describe, options, original) => {
    const invocation = new Invocation(describe);
    const endName = options.onEnd ? "onEnd" : "onFinish";
    const callbacks = {
      async [endName](/** @type {any} */ event) {
        try {
          await options[endName]?.(event);
        } finally {
          invocation.end(() => event.text);
        }
      },
      onAbort: (/** @type {any} */ event) => (invocation.end(), options.onAbort?.(event)),
      onError(/** @type {any} */ event) {
        invocation.fail(event.error);
        return options.onError ? options.onError(event) : console.error(event.error); // As the SDK does.
      },
    };
    try {
      return invocation.inBody(() => original({ ...options, ...callbacks }));
    } catch (error) {
      invocation.fail(error);
      throw error;
    }
  });
}

/** @param {any} ToolLoopAgent */
function nameAgents(ToolLoopAgent) {
  intercept(ToolLoopAgent.prototype, "prepareCall", async (original, agent, args) => ({
    ...(await Reflect.apply(original, agent, args)),
    [AGENT_ID]: agent.id ?? "agent",
  }));
}

/** @type {import("../hooks/frameworks.js").Patch[]} */
const PATCHES = [
  { entry: "ai", name: "generateText", apply: hookGenerate },
  { entry: "ai", name: "streamText", apply: hookStream },
  { entry: "ai", name: "ToolLoopAgent", apply: nameAgents, isOptional: true },
];

module.exports = { PATCHES };
