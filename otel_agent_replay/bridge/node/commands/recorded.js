"use strict";
/** Watches a real child. Each event is reported just before the agent can see it. */

const { intercept, observe, wrap } = require("../intercept.js");
const { begin, exitEvent, interceptInput, signallers, streamName } = require("./command.js");

/** @typedef {ReturnType<typeof begin>} Command */

/**
 * @param {any} child
 * @param {string} inside
 * @param {() => unknown} spawn
 */
function start(child, inside, spawn) {
  const handle = child._handle;
  /** @type {Command | undefined} */
  let running;
  intercept(handle, "spawn", (original, _, [options]) => {
    const command = begin(options, inside);
    const errno = original.call(handle, options);
    command.started({ ...(errno ? { errno: -errno } : { pid: handle.pid }), waits: false });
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
  intercept(handle, "kill", (kill, _, [signal]) => signaller?.(signal, () => kill.call(handle, signal)));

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
  intercept(handle, "onexit", (onexit, _, [code, signal]) => {
    signallers.delete(child.pid);
    finishPart(exitEvent(code, signal), () => onexit(code, signal));
  });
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
  let isClosed = false;
  observe(socket, "push", ([chunk]) => {
    if (!isClosed && chunk) command.reportOutput(descriptor, chunk);
    else if (!isClosed) command.report({ use: "end", of: name });
  });
  // Pipes that end together are closed in an order of the event loop's own.
  intercept(pipe, "close", (close, _, [callback = () => {}]) => {
    const onClosed = wrap(callback, (deliver) => {
      isClosed = true;
      finishPart({ use: "close", of: name }, () => deliver());
    });
    return close.call(pipe, onClosed);
  });
  interceptInput(socket, descriptor, (sent, data, perform, callback) => {
    let [isPending, hasEnded] = [false, false];
    const onWritten = wrap(callback, (deliver, _, [error]) => {
      const outcome = error?.errno ? { errno: -error.errno } : {};
      hasEnded = true;
      if (!isPending) command.use(sent, outcome, data);
      else if (!isClosed) command.report({ use: "write", of: name, ...outcome });
      deliver(error);
    });
    perform(onWritten);
    isPending = !hasEnded;
    if (isPending) command.use(sent, { is_pending: true }, data);
  });
}

module.exports = { start };
