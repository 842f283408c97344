"use strict";
/** Reports traffic that is not recorded, so that its run cannot pass. */

const channel = require("../channel.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

/** @type {WeakMap<import("../scope.js").Scope, Set<string>>} */
const reported = new WeakMap();

/**
 * Returns, in a replay, the error with which to refuse the traffic.
 * @param {string} client
 * @param {import("../scope.js").Scope | null} [scope] Null for traffic that has no bearing on the verdict.
 * @returns {Error | undefined}
 */
function report(client, scope = scopes.current()) {
  const message = { type: "unhooked", client, inside: scope?.inside, is_background: !scope };
  if (settings.is_replay) return Object.assign(new Error(channel.askSync(message).refused), { code: "EACCES" });
  if (scope && !reported.get(scope)?.has(client)) {
    reported.set(scope, (reported.get(scope) ?? new Set()).add(client));
    channel.send(message);
  }
}

module.exports = { report };
