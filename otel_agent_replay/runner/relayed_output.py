"""Copies what a recorded command prints, on its way to our own stdout."""

import os
import select
import signal
import subprocess
import termios
import threading
import time
from contextlib import suppress

from otel_agent_replay.bridge.proxy import streams

# The input modes, local modes and control characters, among a terminal's attributes.
_INPUT_ATTRIBUTES = (0, 3, 6)


class RelayedOutput:
    """If our stdout is a terminal, the command's is one too."""

    def __init__(self) -> None:
        self.terminal_size = list(termios.tcgetwinsize(1)) if os.isatty(1) else None
        self._ours, self.descriptor = streams.open_output(self.terminal_size)
        # What was printed. It stops growing just past the limit.
        self.copy = bytearray()
        self._ended, self._end = os.pipe()
        self._modes = self.terminal_size and termios.tcgetattr(self._ours)
        if self.terminal_size and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGWINCH, lambda *_: self._resize())
        self._thread = threading.Thread(target=self._relay, name="otr-stdout", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Pass on the rest, once the command has ended."""
        os.close(self.descriptor)
        os.close(self._end)
        self._thread.join()
        os.close(self._ended)
        self._modes = None

    def _relay(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They must interrupt the main thread's wait.
        with suppress(OSError):  # Our reader has gone. Closing the pipe tells the command so.
            while self._ended not in select.select([self._ours, self._ended], [], [])[0] and self._pass_on():
                pass
            deadline = time.monotonic() + streams.GRACE_SECONDS
            is_open = self._pass_on() if streams.is_readable(self._ours) else True  # However slow our reader is.
            while is_open and (left := deadline - time.monotonic()) > 0 and streams.is_readable(self._ours, left):
                is_open = self._pass_on()
            if is_open:  # A process has outlived the command, and may print for as long as it likes.
                signal.pthread_sigmask(signal.SIG_SETMASK, [])
                subprocess.Popen(["cat"], stdin=self._ours, stderr=subprocess.DEVNULL, start_new_session=True)
        os.close(self._ours)

    def _pass_on(self) -> bool:
        data = streams.read(self._ours)
        if len(self.copy) <= streams.MAX_BYTES:
            self.copy += data
        if self._modes and data:
            self._pass_on_modes(self._modes)
        streams.write(1, data)
        return bool(data)

    def _pass_on_modes(self, previous: list[int]) -> None:
        """A full-screen program may set the keyboard's modes through its stdout."""
        with suppress(termios.error):
            self._modes = modes = termios.tcgetattr(self._ours)
            if modes != previous:
                real = termios.tcgetattr(1)
                for position in _INPUT_ATTRIBUTES:
                    real[position] = modes[position]
                termios.tcsetattr(1, termios.TCSANOW, real)

    def _resize(self) -> None:
        with suppress(termios.error):
            if self._modes and (size := termios.tcgetwinsize(1)) != termios.tcgetwinsize(self._ours):
                termios.tcsetwinsize(self._ours, size)
                os.killpg(0, signal.SIGWINCH)  # The command may have looked at the size too early.
