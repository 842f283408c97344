"use strict";
/**
 * Writes frames to the bridge.
 *
 * They are written at once, so that they survive the process. If the bridge stops taking them, a recorded agent
 * carries on, and they wait in memory.
 */

const { setTimeout } = require("node:timers");
const settings = require("./settings.js");

const MAX_BACKLOG_BYTES = 2 ** 27;
// How long the agent waits for a bridge that takes nothing: while it runs, and as it exits.
const PATIENCE_MS = 1000;
const EXIT_PATIENCE_MS = 10_000;
const RETRY_MS = 10;
const sleeper = new Int32Array(new SharedArrayBuffer(4));

class Outbox {
  /** @type {Buffer[]} */
  #backlog = [];
  #backlogBytes = 0;
  #isExiting = false;
  /** @type {NodeJS.Timeout | undefined} Set while the bridge is behind. */
  #retry;

  /**
   * @param {(bytes: Buffer) => number} transmit Returns how many it has written.
   * @param {(reason: string) => void} onLoss Called if frames have to be dropped.
   */
  constructor(transmit, onLoss) {
    this.transmit = transmit;
    this.onLoss = onLoss;
    process.on("exit", () => (this.#isExiting = true));
  }

  /** @param {Buffer} frames */
  write(frames) {
    if (this.#backlogBytes > MAX_BACKLOG_BYTES) return this.onLoss("the bridge has fallen too far behind");
    this.#backlog.push(frames);
    this.#backlogBytes += frames.length;
    this.#drain();
  }

  close() {
    [this.#backlog, this.#backlogBytes] = [[], 0];
  }

  #drain() {
    const patienceMs = this.#isExiting ? EXIT_PATIENCE_MS : this.#retry ? 0 : PATIENCE_MS;
    for (let stalledMs = 0; this.#backlog.length;) {
      try {
        this.#writeSome();
        stalledMs = 0;
      } catch (error) {
        if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") return this.onLoss("the bridge has gone");
        if (!settings.is_replay && stalledMs++ >= patienceMs) return this.#retryLater();
        Atomics.wait(sleeper, 0, 0, 1);
      }
    }
    this.#retry = undefined;
  }

  #writeSome() {
    const size = this.transmit(this.#backlog[0]);
    this.#backlogBytes -= size;
    if (size === this.#backlog[0].length) this.#backlog.shift();
    else this.#backlog[0] = this.#backlog[0].subarray(size);
  }

  #retryLater() {
    if (this.#isExiting) return this.onLoss("the bridge does not respond");
    this.#retry = this.#retry?.refresh() ?? setTimeout(() => this.#drain(), RETRY_MS).unref();
  }
}

module.exports = { Outbox };
