"use strict";
/** What `otr` tells the preload, in the variable OTR_BRIDGE. */

/**
 * @typedef {object} Settings
 * @property {string} socket The bridge's address.
 * @property {string} root The project's directory.
 * @property {boolean} is_replay
 * @property {string} [trace_id] That of the command's run, in a recording.
 * @property {string[]} packages Those that count as the agent's own code.
 * @property {[string, string][]} tools The module and the function of each `--tool`.
 * @property {boolean} [has_entries] Whether `--entry` was given.
 * @property {"none" | "live" | "own" | "all"} stopwatches Whose readings of the monotonic clocks are hooked.
 * @property {number} [started_at] In a replay, when the recording began, in seconds.
 * @property {Record<string, [string, string | null]>} restore The variables that `otr` changed: its value, and the user's.
 * @property {Settings["restore"]} restore_in_node Those that it changed for Python.
 * @property {number[]} [launchers] After a relaunch, the pids of the processes that led to this one.
 * @property {string[]} [set_by_launcher] After a relaunch, the variables that the earlier processes set or removed.
 * @property {{ addresses: Record<string, string>, stdout: number[][], marker: string }} [proxy] See `restore.js`.
 */

/** @type {Settings} */
module.exports = JSON.parse(process.env.OTR_BRIDGE ?? "{}");
