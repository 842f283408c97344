"use strict";
/** Events beside a response that have a turn of their own, such as a socket's timeout. */

const channel = require("../channel.js");
const turns = require("../turns.js");

/** @type {WeakMap<import("../scope.js").Scope, Map<string, number>>} */
const counts = new WeakMap();

/**
 * Returns the next event of a kind. It has the same name in a replay, which asks for events in the same order.
 * @param {import("../scope.js").Scope} scope
 * @param {string} kind
 * @returns {import("../turns.js").Event}
 */
function next(scope, kind) {
  const byKind = counts.get(scope) ?? new Map();
  counts.set(scope, byKind.set(kind, (byKind.get(kind) ?? 0) + 1));
  return { inside: scope.inside, name: `${kind}#${byKind.get(kind)}`, ms: 0 };
}

/**
 * Has an event happen in its recorded turn. Returns false if it has none.
 * @param {import("../turns.js").Event} event
 * @param {() => void} happen
 */
function replay(event, happen) {
  const { has_turn, is_live } = channel.askSync({ type: "has_turn", ...event });
  if (!has_turn || is_live) return false;
  turns.schedule(event, () => {
    turns.take(event);
    happen();
  });
  return true;
}

module.exports = { next, replay };
