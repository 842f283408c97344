"use strict";
/**
 * An agent's invocation as a step.
 *
 * A replay matches its input and compares its result. Frameworks fill both with ids and times of their own, so the
 * step holds only the user's text and the final text.
 */

const steps = require("./steps.js");

/** @typedef {{ name?: string, input?: unknown, conversationId?: unknown }} AgentRequest */

/**
 * Returns the text in a string, a message, a list of its parts, or the last of a list of messages.
 * @param {any} value
 * @returns {string | null}
 */
function textOf(value) {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map(textOf).findLast(Boolean) ?? null;
  const inner = value?.content ?? value?.parts ?? value?.text;
  return inner ? textOf(inner) : null;
}

/** Without a call it does nothing, so hooks need no special case. */
class Invocation {
  /** @param {() => AgentRequest} describe */
  constructor(describe) {
    this.call = steps.begin(() => {
      const { name, input, conversationId } = describe();
      const text = textOf(input);
      const conversation = conversationId ? { conversation_id: String(conversationId) } : {};
      return { kind: "agent", name: String(name || "agent"), input: text ? { input: text } : {}, ...conversation };
    });
    /** @type {ReturnType<typeof steps.bodyOf>} */
    this.inBody = this.call ? steps.bodyOf(this.call) : (action) => action();
    /** @type {string | null} */
    this.answer = null;
    this.isOpen = true;
  }

  /**
   * Takes the text in what `extract` returns, if any, as the result so far.
   * @param {() => unknown} extract
   */
  note(extract) {
    if (this.call) this.answer = steps.tryInspect(() => textOf(extract())) || this.answer;
  }

  /** @param {() => unknown} [extract] As for `note`. */
  end(extract) {
    if (extract) this.note(extract);
    this.#finish({ value: this.answer });
  }

  /** @param {unknown} error */
  fail(error) {
    // An SDK's error holds its request and its response, with their ids and times.
    this.#finish({ error: { ...steps.failure(error).error, fields: undefined, cause: undefined } });
  }

  /** @param {import("../channel.js").Message} outcome */
  #finish(outcome) {
    if (this.isOpen) this.call?.report("finish", outcome);
    this.isOpen = false;
  }

  /**
   * Runs part of the agent's work inside the step, and ends the step if it fails.
   * @template T
   * @param {() => Promise<T>} action
   */
  async run(action) {
    try {
      return await this.inBody(action);
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }
}

/**
 * Makes a step of an invocation that is not streamed.
 * @param {() => AgentRequest} describe
 * @param {() => Promise<any>} perform
 * @param {(result: any) => unknown} extract Finds the final text.
 */
async function invoke(describe, perform, extract) {
  const invocation = new Invocation(describe);
  const result = await invocation.run(perform);
  invocation.end(() => extract(result));
  return result;
}

module.exports = { Invocation, invoke };
