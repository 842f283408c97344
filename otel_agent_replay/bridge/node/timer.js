"use strict";
/**
 * One timer of the agent or of a library. The agent holds Node's own `Timeout`, and that calls the callback.
 *
 * Each wait of a timer is a read, whose value names it, and takes a turn if it ends by firing. In a replay, a wait
 * that fired does so in its turn, and one that did not is held back.
 */

const timers = require("node:timers");
const channel = require("./channel.js");
const { newId } = require("./ids.js");
const { wrap } = require("./intercept.js");
const reads = require("./reads.js");
const scopes = require("./scope.js");
const settings = require("./settings.js");
const turns = require("./turns.js");

/** @typedef {NodeJS.Timeout & { _idleTimeout: number, _destroyed: boolean, _repeat: number | null }} Timeout */
/** @typedef {import("./reads.js").Place} Place */

const NEVER_MS = 2 ** 31 - 1;
// A timer that is held back fires after all if the agent does nothing for this long, since it must be waiting for it.
const STUCK_MS = 5000;
const IDLE_UTILIZATION = 0.002;
const { setTimeout: realSetTimeout } = timers;
const clock = performance.now.bind(performance);
const { eventLoopUtilization } = performance;
const sample = realSetTimeout(() => {});
clearTimeout(sample);
const TIMEOUT_PROTOTYPE = Object.getPrototypeOf(sample);
const realRefresh = TIMEOUT_PROTOTYPE.refresh;
// A fork has the names of its parent's waits too.
const NAME_PREFIX = newId(3);
let waitCount = 0;

class Timer {
  /** @type {import("./turns.js").Event | null} The wait in progress, unless it is not recorded. */
  #wait = null;
  /** @type {"live" | "scheduled" | "held"} */
  #mode = "live";
  /** @type {import("node:perf_hooks").EventLoopUtilization | undefined} */
  #heldSince;

  /**
   * @param {Place} place
   * @param {(onExpiry: Function) => Timeout} start
   * @param {Function} callback
   */
  constructor(place, start, callback) {
    this.place = place;
    this.handle = start(wrap(callback, (fire, handle, args) => this.#fires() && Reflect.apply(fire, handle, args)));
    this.ms = this.handle._idleTimeout;
    scopes.current()?.work?.addTimer(this.handle, this.ms);
    this.#beginWait();
  }

  #beginWait() {
    const { inside } = this.place;
    let name = `${NAME_PREFIX}${waitCount++}`;
    const message = { type: "timer", ...this.place, name, ms: this.ms };
    [this.#mode, this.#heldSince] = ["live", undefined];
    if (settings.is_replay) ({ name, mode: this.#mode } = channel.askSync(message));
    else channel.queue(message);
    this.#wait = { inside, name, ms: this.ms };
    if (this.#mode === "scheduled") this.#schedule(this.#wait);
  }

  /** @param {import("./turns.js").Event} wait */
  #schedule(wait) {
    const expiry = clock() + this.ms;
    const goLive = (ms = expiry - clock()) => {
      this.#mode = "live";
      this.#expireIn(ms);
    };
    this.#expireIn(NEVER_MS);
    turns.schedule(
      wait,
      async () => {
        goLive(1);
        await new Promise((resolve) => realSetTimeout(resolve, 1));
        if (this.#wait === wait) turns.take(wait); // It has been cleared, and nothing is to wait for its turn.
      },
      goLive,
    );
  }

  /** @param {number} ms */
  #expireIn(ms) {
    if (this.handle._destroyed) return;
    this.#setDelay(Math.max(1, ms));
    realRefresh.call(this.handle);
  }

  /** @param {number} ms */
  #setDelay(ms) {
    this.handle._idleTimeout = ms;
    this.handle._repeat &&= ms;
  }

  /** Called when the handle expires. Returns whether the agent is to know. */
  #fires() {
    if (this.#mode === "held" && !this.#isStuck()) {
      this.#expireIn(STUCK_MS);
      return false;
    }
    if (this.#wait) turns.take(this.#wait);
    [this.#wait, this.#mode] = [null, "live"];
    if (settings.is_replay) this.#setDelay(this.ms);
    if (this.handle._repeat) this.#waitAgain();
    return true;
  }

  #isStuck() {
    const since = this.#heldSince;
    this.#heldSince = eventLoopUtilization();
    return since !== undefined && eventLoopUtilization(this.#heldSince, since).utilization < IDLE_UTILIZATION;
  }

  #waitAgain() {
    if (reads.isWithinLimit(this.place)) this.#beginWait();
  }

  /** Called after the agent has refreshed the handle, which starts a timer again if it has fired. */
  refreshed() {
    if (!this.#wait && !this.handle._destroyed) this.#waitAgain();
  }
}

module.exports = { TIMEOUT_PROTOTYPE, Timer };
