"use strict";
/** The OpenAI Agents SDK: function tools, runs, and the agents that a run is handed to. */

const { intercept, listener, wrap } = require("../intercept.js");
const { Invocation } = require("./agents.js");
const { takesSecondArgument, withSteps } = require("./tools.js");

/** @type {WeakSet<object>} */
const watchedRunners = new WeakSet();

/** @param {Function} tool */
function hookTools(tool) {
  return wrap(tool, (original, receiver, [options]) => {
    const describe = (/** @type {unknown} */ input, /** @type {unknown} */ _, /** @type {any} */ details) => ({
      name: made.name,
      input,
      callId: details?.toolCall?.callId,
      description: made.description,
      takesContext: takesSecondArgument(options.execute),
    });
    /** @type {{ name: string, description: string }} */
    const made = original.call(receiver, withSteps(options, describe));
    return made;
  });
}

/** @param {any} Runner */
function hookRuns(Runner) {
  intercept(Runner.prototype, "run", async (original, runner, args) => {
    const [agent, input, options] = args;
    const invocation = new Invocation(() => {
      watchHandoffs(runner);
      return { name: agent.name, input, conversationId: options?.conversationId ?? runner.config.groupId };
    });
    const result = await invocation.run(() => Reflect.apply(original, runner, args));
    // `finalOutput` would log a warning for a run that has been interrupted.
    const end = () => invocation.end(() => result.state._currentStep?.output);
    if (options?.stream) result.completed.then(end, (/** @type {unknown} */ error) => invocation.fail(error));
    else end();
    return result;
  });
}

/** @param {any} runner */
function watchHandoffs(runner) {
  if (watchedRunners.has(runner)) return;
  watchedRunners.add(runner);
  const onHandoff = listener((_context, _from, agent) => new Invocation(() => ({ name: agent.name })).end());
  runner.on("agent_handoff", onHandoff);
}

/** @type {import("../hooks/frameworks.js").Patch[]} */
const PATCHES = [
  { entry: "@openai/agents-core", name: "tool", apply: hookTools },
  { entry: "@openai/agents-core", name: "Runner", apply: hookRuns },
];

module.exports = { PATCHES };
