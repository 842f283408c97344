"use strict";
/** A call in progress, as the hooks describe it to the bridge. */

const channel = require("./channel.js");
const { newId } = require("./ids.js");
const scopes = require("./scope.js");
const settings = require("./settings.js");
const values = require("./values.js");

/** @typedef {import("./channel.js").Message} Message */
/** @typedef {"answer" | "next" | "finish"} Phase */
/** @typedef {ActiveCall} Call */

/** The phases are `answer`, then `next` until one has `end`; or else `finish` alone. An error ends the call. */
class ActiveCall {
  #hasEnded = false;

  /**
   * @param {Message} description
   * @param {import("./scope.js").Scope} scope
   * @param {Uint8Array} [body]
   */
  constructor(description, scope, body) {
    /** @type {string} */
    this.id = description.id ?? newId();
    this.scope = scope;
    // An agent whose stream nobody reads never ends. What it is waiting for is work of its own.
    if (description.kind !== "agent") scope.work?.add(() => !this.#hasEnded);
    const message = { ...description, id: this.id, inside: scope.inside };
    /** The bridge's reply, which a recording does not wait for. */
    this.opened = channel.exchange(message, body);
    /** Whether the hook makes the real call and reports each phase, or else asks for the recorded ones. */
    this.performs = !settings.is_replay || Boolean(this.opened.performs);
  }

  /**
   * Reports how a phase of the real call ended.
   * @param {Phase} phase
   * @param {Message} outcome Its `value`, `end`, or `error` and perhaps `cancelled`.
   * @param {Uint8Array} [data]
   */
  report(phase, outcome, data) {
    channel.send({ type: phase, id: this.id, ...this.#noted(phase, outcome) }, data);
  }

  /**
   * Returns how a phase ended in the recording, once it is its turn.
   * @param {Phase} phase
   * @param {Message} [outcome] That of a body that has run again.
   */
  recorded(phase, outcome) {
    return channel.ask({ type: phase, id: this.id, ...outcome }).then((reply) => this.#noted(phase, reply));
  }

  /** @param {Phase} phase */
  recordedSync(phase) {
    return this.#noted(phase, channel.askSync({ type: phase, id: this.id }));
  }

  /**
   * @param {Phase} phase
   * @param {Message} outcome
   */
  #noted(phase, outcome) {
    this.#hasEnded ||= phase === "finish" || Boolean(outcome.end || outcome.is_last) || "error" in outcome;
    return outcome;
  }

  /** @param {boolean} [complete] Whether nothing is left unread. */
  close(complete = false) {
    this.#hasEnded = true;
    channel.send({ type: "close", id: this.id, complete });
  }
}

/**
 * Begins the call that `describe` returns, or returns null if the hook should call straight through.
 * @param {() => Message | null} describe
 * @param {Uint8Array} [body]
 */
function begin(describe, body) {
  const scope = scopes.current();
  if (!scope) return null;
  const open = () => {
    const description = describe();
    return description && new ActiveCall(description, scope, body);
  };
  return scopes.muted(() => channel.guarded(open)) ?? null;
}

/**
 * Returns a reply's value, or throws its error.
 * @param {Message} reply
 */
function unwrap(reply) {
  if ("error" in reply) throw values.decodeError(reply.error);
  return values.decode(reply.value);
}

module.exports = { begin, unwrap };
