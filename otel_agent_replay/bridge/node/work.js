"use strict";
/** What a request has started and not finished. Its run lasts until that is done, also after its response. */

const { setImmediate, setTimeout } = require("node:timers");

// These cannot be traced to a request, and end soon. So those of the whole process are waited for, briefly.
const FILE_WORK = /^(FSReq.*|CloseReq|FileHandleCloseReq)$/;
const MAX_FILE_WAIT_MS = 200;
// A longer timer expires a cache or a session, and is no part of the request's work.
const MAX_TIMER_MS = 30_000;
const MAX_POLL_MS = 50;
const MIN_PRUNED_SIZE = 64;
const clock = performance.now.bind(performance);

class Work {
  /** @type {(() => boolean)[]} */
  #items = [];
  #prunedSize = MIN_PRUNED_SIZE;
  hasEnded = false;

  /** @param {() => boolean} isPending */
  add(isPending) {
    if (this.#items.push(isPending) > 2 * this.#prunedSize) this.isPending();
  }

  /**
   * @param {import("./timer.js").Timeout} handle
   * @param {number} ms
   */
  addTimer(handle, ms) {
    if (!handle._repeat && ms <= MAX_TIMER_MS) this.add(() => !handle._destroyed && handle.hasRef());
  }

  isPending() {
    this.#items = this.#items.filter((isPending) => isPending());
    this.#prunedSize = Math.max(MIN_PRUNED_SIZE, this.#items.length);
    return this.#items.length > 0;
  }

  /**
   * Resolves once nothing has been pending for two turns of the event loop. It keeps no process alive.
   * @param {() => void} [onPending] Called the first time that something is.
   */
  async done(onPending) {
    for (let quietTurns = 0, pollMs = 1, busyAt = clock(); quietTurns < 2 && !this.hasEnded;) {
      if (this.isPending()) {
        onPending?.();
        [onPending, quietTurns, busyAt] = [undefined, 0, clock()];
        await pause((pollMs = Math.min(2 * pollMs, MAX_POLL_MS)));
      } else if (clock() - busyAt < MAX_FILE_WAIT_MS && isUsingFiles()) {
        quietTurns = 0;
        await pause(1);
      } else {
        quietTurns++;
        await new Promise((resolve) => setImmediate(resolve));
      }
    }
  }
}

function isUsingFiles() {
  return Reflect.get(process, "_getActiveRequests")().some((/** @type {object} */ request) =>
    FILE_WORK.test(request.constructor.name),
  );
}

/** @param {number} ms */
function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}

module.exports = { Work };
