"use strict";
/** LangChain.js and LangGraph.js. Tools are hooked beneath validation and callbacks, which therefore run in a replay. */

const { intercept, observe, wrap } = require("../intercept.js");
const scopes = require("../scope.js");
const { Invocation } = require("./agents.js");
const steps = require("./steps.js");
const { callTool, takesSecondArgument } = require("./tools.js");

/** @type {WeakMap<Function, Function>} The user's function, by the one in which `tool` wraps it. */
const bodies = new WeakMap();
/** @type {WeakSet<object>} */
const hookedOwners = new WeakSet();

/** @param {Function} tool */
function noteBodies(tool) {
  return wrap(tool, (original, receiver, args) => {
    const made = Reflect.apply(original, receiver, args);
    if (typeof made?.func === "function") bodies.set(made.func, args[0]);
    return made;
  });
}

/** @param {any} StructuredTool */
function hookTools(StructuredTool) {
  observe(StructuredTool.prototype, "call", (_, tool) => steps.tryInspect(() => hookBody(tool)));
}

/** @param {any} owner A tool. Each subclass has a `_call` of its own. */
function hookBody(owner) {
  while (!Object.hasOwn(owner, "_call")) owner = Object.getPrototypeOf(owner);
  if (hookedOwners.has(owner)) return;
  hookedOwners.add(owner);
  const method = owner._call;
  intercept(owner, "_call", (original, tool, args) => {
    const [input, , config] = args;
    const describe = () => ({
      name: tool.name,
      input,
      callId: config?.toolCall?.id,
      description: tool.description,
      takesContext: takesSecondArgument(bodies.get(tool.func) ?? tool.func ?? method),
    });
    const isGenerator = (/** @type {any} */ result) => typeof result?.next === "function";
    return callTool(describe, () => Reflect.apply(original, tool, args), isGenerator);
  });
}

/**
 * Makes an agent of each graph and subgraph. What its caller does between events is outside the step.
 * @param {any} Pregel
 */
function hookGraphs(Pregel) {
  intercept(Pregel.prototype, "_streamIterator", async function* (original, graph, args) {
    const [input, options] = args;
    const invocation = new Invocation(() => ({
      name: graph.getName(),
      input: typeof input === "string" ? input : (input?.resume ?? input?.messages),
      conversationId: options?.configurable?.thread_id ?? graph.config?.configurable?.thread_id,
    }));
    const chunks = Reflect.apply(original, graph, args);
    try {
      for (let next; !(next = await invocation.inBody(() => chunks.next())).done;) {
        const chunk = next.value;
        invocation.note(() => answerIn(chunk));
        yield chunk;
      }
    } catch (error) {
      // An interrupt, or a command for the parent graph, is not a failure.
      if (!Object(error).is_bubble_up) invocation.fail(error);
      throw error;
    } finally {
      await invocation.run(() => chunks.return());
      invocation.end();
    }
  });
}

/** @param {any} chunk In any of the shapes that a stream's options produce. */
function answerIn(chunk) {
  const isOwnState = (/** @type {any} */ label) => label === "values" || label?.length === 0;
  const state = Array.isArray(chunk) ? chunk.slice(0, -1).every(isOwnState) && chunk.at(-1) : chunk;
  const last = Array.isArray(state?.messages) ? state.messages.at(-1) : null;
  return (last?.getType?.() ?? "ai") === "ai" ? last : null;
}

/**
 * An interrupt changes the graph's state, so it runs in a replay, as does a tool that calls it.
 * @param {Function} interrupt
 */
function hookInterrupt(interrupt) {
  return wrap(interrupt, (original, receiver, args) =>
    steps.finishSync(
      steps.begin(() => ({ kind: "human", name: "interrupt", input: { value: args[0] }, rerun: true })),
      () => Reflect.apply(original, receiver, args),
    ),
  );
}

/**
 * Makes a tool's body run in a replay if it fetches the graph's context, as if that were an argument.
 * @param {Function} getContext
 */
function hookContext(getContext) {
  return wrap(getContext, (original, receiver, args) => {
    const describe = () => ({ kind: "state", name: getContext.name, input: {}, rerun: true });
    if (scopes.current()?.tool) steps.finishSync(steps.begin(describe), () => null);
    return Reflect.apply(original, receiver, args);
  });
}

const LANGGRAPH = "@langchain/langgraph";
/** @type {import("../hooks/frameworks.js").Patch[]} */
const PATCHES = [
  { entry: "@langchain/core/tools", name: "StructuredTool", apply: hookTools },
  { entry: "@langchain/core/tools", name: "tool", apply: noteBodies },
  { entry: LANGGRAPH, name: "Pregel", apply: hookGraphs },
  { entry: LANGGRAPH, name: "interrupt", apply: hookInterrupt },
  ...["getStore", "getWriter", "getConfig"].map((name) => ({
    entry: LANGGRAPH,
    name,
    apply: hookContext,
    isOptional: true,
  })),
];

module.exports = { PATCHES };
