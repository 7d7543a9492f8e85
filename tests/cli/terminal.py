"""Runs a command on a pseudo-terminal, and types at it."""

import fcntl
import os
import pty
import select
import struct
import termios
from contextlib import contextmanager

import pyte
import pytest

from tests.cli.rig import PATIENCE
from tests.waiting import until_blocking

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"
ROWS, COLUMNS = 100, 110


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self._descriptor = descriptor
        self._data = b""
        self._seen = 0
        self._glass = pyte.Screen(COLUMNS, ROWS)
        self._emulator = pyte.ByteStream(self._glass)

    @property
    def screen(self):
        """All that was written, with the echo of what was typed."""
        self._read()
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    def _read(self):
        while select.select([self._descriptor], [], [], 0)[0]:
            self._data += (more := os.read(self._descriptor, 65536))
            self._emulator.feed(more)

    @property
    def picture(self):
        """What a person sees now, as a terminal emulator draws it."""
        self._read()
        if self._glass.dirty:
            self._glass.dirty.clear()
            self._picture = "\n".join(row.rstrip() for row in self._glass.display).rstrip()
        return self._picture

    @property
    def is_echoing(self):
        return bool(termios.tcgetattr(self._descriptor)[3] & termios.ECHO)

    def see(self, text):
        """Waits until the picture ends with this text."""
        self.see_that(lambda picture: picture.endswith(text))

    def see_only(self, text):
        self.see_that(lambda picture: picture == text)

    def see_that(self, is_right):
        try:
            until_blocking(lambda: is_right(self.picture), PATIENCE)
        except AssertionError:
            pytest.fail(f"The terminal shows:\n{self.picture}", pytrace=False)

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
def on_terminal(rig, *arguments, colour=False, term="xterm"):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    process = rig.start(
        *arguments,
        env={"TERM": term, "NO_COLOR": "" if colour else "1"},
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
