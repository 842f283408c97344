"use strict";
/** Stands in for a child. The agent gets a real `ChildProcess`, whose native handles lead nowhere. */

const { AsyncResource } = require("node:async_hooks");
const { getSystemErrorName } = require("node:util");
const channel = require("../channel.js");
const { intercept } = require("../intercept.js");
const { begin, descriptorOf, interceptInput, signallers } = require("./command.js");

/** @typedef {import("../channel.js").Message} Message */

const { nextTick } = process;

class ReplayedProcess {
  /** @type {ReturnType<typeof begin> | undefined} */
  #command;
  #child;
  #inside;
  /**
   * By event and stream, the callback that waits for it, or true if the event came first.
   * @type {Map<string, Function | true>}
   */
  #waiting = new Map();
  // A real child's events come in the context that started it.
  #context = new AsyncResource("PROCESSWRAP");

  /**
   * @param {any} child
   * @param {string} inside
   */
  constructor(child, inside) {
    this.#child = child;
    this.#inside = inside;
    this.onexit = child._handle.onexit;
    /** @type {number | undefined} */
    this.pid = undefined;
  }

  /** @param {any} options */
  spawn(options) {
    for (const { type, handle } of options.stdio) {
      if (type === "pipe") for (const name of ["readStart", "readStop"]) intercept(handle, name, () => 0);
    }
    const command = begin(options, this.#inside);
    const { pid, errno } = command.started({ waits: false });
    if (errno) return -errno;
    [this.#command, this.pid] = [command, pid];
    signallers.set(pid, (signal) => this.kill(signal));
    return 0;
  }

  /** Called once Node has made the streams. */
  connect() {
    for (const [descriptor, socket] of (this.#child.stdio ?? []).entries()) {
      if (socket && this.#command) this.#connectPipe(socket, descriptor);
      else if (socket) this.#connectBrokenPipe(socket, descriptor);
    }
    if (!this.#command) return;
    this.#play(0);
    this.#play(undefined);
  }

  /**
   * @param {any} socket
   * @param {number} descriptor
   */
  #connectPipe(socket, descriptor) {
    const pipe = socket._handle;
    intercept(pipe, "close", (close, _, [callback]) => {
      close.call(pipe);
      this.#await(`close ${descriptor}`, () => callback?.());
    });
    if (descriptor) intercept(socket, "_final", endAtOnce);
    interceptInput(socket, descriptor, (sent, data, _, callback) => {
      const answer = this.#use(sent, data);
      if (answer.is_pending) this.#await(`write ${descriptor}`, callback);
      else callback(writeError(answer));
    });
  }

  /**
   * A child that could not be started has pipes too.
   * @param {any} socket
   * @param {number} descriptor
   */
  #connectBrokenPipe(socket, descriptor) {
    interceptInput(socket, descriptor, (_sent, _data, _perform, callback) => callback());
    intercept(socket, "_final", endAtOnce);
    if (descriptor) nextTick(() => socket.push(null));
  }

  /**
   * @param {Message} sent
   * @param {Uint8Array} [data]
   * @returns {Message}
   */
  #use(sent, data) {
    const { step, answer } = this.#command?.use(sent, undefined, data) ?? {};
    if (step !== undefined) this.#play(step);
    return answer ?? {};
  }

  /**
   * Delivers the events that followed a step or, without one, those that nothing prompted.
   * @param {number | undefined} step
   */
  async #play(step) {
    const question = { type: "command_next", id: this.#command?.id, step };
    for (;;) {
      const { event, data } = await channel.ask(question);
      if (!event) return;
      // From a tick, an error in a listener is an uncaught exception, as it is for a real child.
      nextTick(() => this.#context.runInAsyncScope(() => this.#deliver(event, data)));
    }
  }

  /**
   * @param {Message} event
   * @param {Buffer} data
   */
  #deliver(event, data) {
    if (event.use === "wait") {
      signallers.delete(this.pid ?? 0);
      return this.onexit(event.signal ? 0 : event.status, event.signal ?? "");
    }
    const descriptor = descriptorOf(event.stream ?? event.of);
    const socket = this.#child.stdio[descriptor];
    if (event.use === "read") return socket.destroyed || socket.push(data);
    if (event.use === "end") return socket.destroyed || (socket.push(null), socket.read(0));
    const key = `${event.use} ${descriptor}`;
    const callback = this.#waiting.get(key);
    this.#waiting.delete(key);
    if (typeof callback === "function") callback(writeError(event));
    else this.#waiting.set(key, true);
  }

  /**
   * @param {string} key
   * @param {Function} callback
   */
  #await(key, callback) {
    if (this.#waiting.delete(key)) nextTick(callback);
    else this.#waiting.set(key, callback);
  }

  /** @param {number} signal */
  kill(signal) {
    return signal ? -(this.#use({ use: "signal", signal }).errno ?? 0) || 0 : 0;
  }

  close() {}

  ref() {}

  unref() {}
}

/** @type {import("../guard.js").Hook} */
function endAtOnce(_original, _socket, [callback]) {
  callback();
}

/** @param {Message} outcome */
function writeError({ errno }) {
  if (!errno) return null;
  const code = getSystemErrorName(-errno);
  return Object.assign(new Error(`write ${code}`), { errno: -errno, code, syscall: "write" });
}

/**
 * @param {any} child
 * @param {string} inside
 * @param {() => unknown} spawn
 */
function start(child, inside, spawn) {
  const handle = (child._handle = new ReplayedProcess(child, inside));
  const result = spawn();
  handle.connect();
  return result;
}

module.exports = { start };
