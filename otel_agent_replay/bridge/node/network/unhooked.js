"use strict";
/** Reports traffic that is not recorded, so that its run cannot pass. */

const channel = require("../channel.js");
const { forAgent } = require("../guard.js");
const scopes = require("../scope.js");
const settings = require("../settings.js");

/**
 * Returns, in a replay, the error with which to refuse the traffic.
 * @param {string} client
 * @param {import("../scope.js").Scope | null} [scope] Null for traffic that has no bearing on the verdict.
 * @returns {Error | undefined}
 */
function report(client, scope = scopes.current()) {
  const message = { type: "unhooked", client, inside: scope?.inside, is_background: !scope };
  if (settings.is_replay)
    return forAgent(Object.assign(new Error(channel.askSync(message).refused), { code: "EACCES" }));
  if (scope && scopes.count(scope, `unhooked ${client}`) === 1) channel.send(message);
}

/**
 * Like `report`, but throws the error.
 * @param {Parameters<typeof report>} args
 */
function refuse(...args) {
  const refusal = report(...args);
  if (refusal) throw refusal;
}

module.exports = { refuse, report };
