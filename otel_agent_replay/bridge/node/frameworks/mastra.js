"use strict";
/** Mastra. Tools are hooked beneath the validation of their input and output. */

const { intercept, wrapClass } = require("../intercept.js");
const { Invocation, invoke } = require("./agents.js");
const { takesSecondArgument, withSteps } = require("./tools.js");

const IS_MASTRA_TOOL = Symbol.for("mastra.core.tool.Tool");

/**
 * @param {any} tool
 * @param {string} name
 */
function toolWithSteps(tool, name) {
  return withSteps(tool, (input, context) => {
    // Before version 1, the one argument is the context, and holds the input.
    const isInContext = Boolean(input?.runtimeContext);
    return {
      name,
      input: isInContext ? input.context : input,
      callId: context?.agent?.toolCallId ?? context?.toolCallId,
      description: tool.description,
      takesContext: isInContext || takesSecondArgument(tool.execute),
    };
  });
}

/** @param {any} Tool */
function hookTools(Tool) {
  return wrapClass(Tool, (construct, _, [options]) => construct(toolWithSteps(options, options?.id)));
}

/**
 * An agent also takes the Vercel AI SDK's tools.
 * @param {any} CoreToolBuilder
 */
function hookOtherTools(CoreToolBuilder) {
  intercept(CoreToolBuilder.prototype, "createExecute", (original, builder, [tool, options, ...rest]) => {
    const isOther = !tool?.[IS_MASTRA_TOOL] && tool?.constructor === Object;
    return original.call(builder, isOther ? toolWithSteps(tool, options?.name) : tool, options, ...rest);
  });
}

/** @param {any} Agent */
function hookAgents(Agent) {
  const describe = (/** @type {any} */ agent, /** @type {any[]} */ [input, options]) => {
    const thread = options?.memory?.thread;
    return { name: agent.name, input, conversationId: thread?.id ?? thread };
  };
  intercept(Agent.prototype, "generate", (original, agent, args) =>
    invoke(
      () => describe(agent, args),
      () => Reflect.apply(original, agent, args),
      (result) => result.text,
    ),
  );
  intercept(Agent.prototype, "stream", async (original, agent, args) => {
    const invocation = new Invocation(() => describe(agent, args));
    const output = await invocation.run(() => Reflect.apply(original, agent, args));
    // Asking for `text` would start to consume the stream.
    const end = () => invocation.end(() => output._getImmediateText?.());
    Promise.resolve(output._waitUntilFinished?.()).then(end, end);
    return output;
  });
}

/** @type {import("../hooks/frameworks.js").Patch[]} */
const PATCHES = [
  { entry: "@mastra/core/tools", name: "Tool", apply: hookTools },
  { entry: "@mastra/core/agent", name: "Agent", apply: hookAgents },
  { entry: "@mastra/core/agent", name: "CoreToolBuilder", apply: hookOtherTools, isOptional: true },
];

module.exports = { PATCHES };
