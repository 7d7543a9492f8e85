"""Runs a command on a pseudo-terminal, and types at it."""

import fcntl
import os
import pty
import select
import termios
from contextlib import contextmanager

from tests.cli.rig import PATIENCE
from tests.waiting import until_blocking

CTRL_C, CTRL_D = "\x03", "\x04"


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self._descriptor = descriptor
        self._data = b""
        self._seen = 0

    @property
    def screen(self):
        """All that was written, with the echo of what was typed."""
        while select.select([self._descriptor], [], [], 0)[0]:
            self._data += os.read(self._descriptor, 65536)
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def expect(self, text):
        """Waits for this text, after what was expected before."""
        until_blocking(lambda: text in self.screen[self._seen :] or self.process.poll() is not None, PATIENCE)
        assert text in self.screen[self._seen :], self.screen
        self._seen = self.screen.index(text, self._seen) + len(text)

    def exit_code(self):
        until_blocking(lambda: (self.screen, self.process.poll())[1] is not None, PATIENCE)
        return self.process.returncode


@contextmanager
def on_terminal(rig, *arguments, colour=False):
    ours, theirs = pty.openpty()
    process = rig.start(
        *arguments,
        env={"TERM": "xterm", "NO_COLOR": "" if colour else "1"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
        process.wait()
