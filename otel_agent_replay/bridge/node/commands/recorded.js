"use strict";
/** Watches a real child. Each event is reported just before the agent can see it. */

const { guarded } = require("../channel.js");
const { begin, exitEvent, interceptInput, override, signallers, streamName } = require("./command.js");

/** @typedef {ReturnType<typeof begin>} Command */

/**
 * @param {any} child
 * @param {string} inside
 * @param {() => unknown} spawn
 */
function start(child, inside, spawn) {
  const handle = child._handle;
  const { spawn: spawnNatively, kill } = handle;
  /** @type {Command | undefined} */
  let running;
  override(handle, "spawn", (/** @type {any} */ options) => {
    const command = guarded(() => begin(options, inside));
    const errno = spawnNatively.call(handle, options);
    command?.started({ ...(errno ? { errno: -errno } : { pid: handle.pid }), waits: false });
    if (!errno) running = command;
    return errno;
  });
  const result = spawn();
  const command = running;
  if (!command) return result;

  signallers.set(child.pid, (signal, perform) => {
    const errno = perform();
    if (signal) command.use({ use: "signal", signal }, errno ? { errno: -errno } : {});
    return errno;
  });
  const signaller = signallers.get(child.pid);
  override(handle, "kill", (/** @type {number} */ signal) => signaller?.(signal, () => kill.call(handle, signal)));

  let unfinished = 1 + child.stdio.filter(Boolean).length;
  /** @type {(event: object, deliver: () => void) => void} */
  const finishPart = (event, deliver) => {
    command.report(event);
    try {
      deliver();
    } finally {
      if (--unfinished === 0) command.end();
    }
  };
  const { onexit } = handle;
  handle.onexit = (/** @type {number} */ code, /** @type {NodeJS.Signals} */ signal) => {
    signallers.delete(child.pid);
    finishPart(exitEvent(code, signal), () => onexit(code, signal));
  };
  for (const [descriptor, socket] of child.stdio.entries()) {
    if (socket) watchPipe(command, socket, descriptor, finishPart);
  }
  return result;
}

/**
 * @param {Command} command
 * @param {any} socket
 * @param {number} descriptor
 * @param {(event: object, deliver: () => void) => void} finishPart
 */
function watchPipe(command, socket, descriptor, finishPart) {
  const [name, pipe] = [streamName(descriptor), socket._handle];
  const [{ push }, { close }] = [socket, pipe];
  let isClosed = false;
  override(socket, "push", (/** @type {Buffer | null} */ chunk, /** @type {any} */ encoding) => {
    if (!isClosed && chunk) command.reportOutput(descriptor, chunk);
    else if (!isClosed) command.report({ use: "end", of: name });
    return push.call(socket, chunk, encoding);
  });
  // Pipes that end together are closed in an order of the event loop's own.
  override(pipe, "close", (/** @type {() => void} */ callback) =>
    close.call(pipe, () => {
      isClosed = true;
      finishPart({ use: "close", of: name }, () => callback?.());
    }),
  );
  interceptInput(socket, descriptor, (sent, data, perform, callback) => {
    /** @type {{ error?: any } | undefined} */
    let atOnce;
    let hasReturned = false;
    const fieldsOf = (/** @type {any} */ error) => (error?.errno ? { errno: -error.errno } : {});
    perform((/** @type {any} */ error) => {
      if (!hasReturned) return void (atOnce = { error });
      if (!isClosed) command.report({ use: "write", of: name, ...fieldsOf(error) });
      callback(error);
    });
    hasReturned = true;
    command.use(sent, atOnce ? fieldsOf(atOnce.error) : { is_pending: true }, data);
    if (atOnce) callback(atOnce.error);
  });
}

module.exports = { start };
