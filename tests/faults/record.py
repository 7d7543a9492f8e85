"""What happened, as agents, clients and the suite saw it, in a file that the mesh knows nothing of."""

import functools
import os
import time
from pathlib import Path
from types import SimpleNamespace

import orjson

READ_AT_ONCE = 2**20


class Record:
    """Each line is one append, so the lines of all processes are in one order and outlive a kill."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self._offset = self._read = 0
        self._lines = []

    def add(self, what, **fields):
        line = orjson.dumps({"what": what, "time": time.monotonic(), **fields}, default=list) + b"\n"
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, line)
        finally:
            os.close(file)

    def news(self):
        """The next of the lines that are new, which it doesn't keep. ``at`` is a line's place in the file."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            data = file.read(READ_AT_ONCE)
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        # A kill can stop a write between two pages, and the next line then follows the torn one.
        texts = (text[text.rindex(b'{"what"') :] for text in data.splitlines())
        lines = [SimpleNamespace(at=at, **orjson.loads(text)) for at, text in enumerate(texts, self._read)]
        self._read += len(lines)
        return lines

    def lines(self, what=None, **fields):
        while news := self.news():
            self._lines += news
        return select(self._lines, what, **fields)


def select(lines, what=None, **fields):
    wanted = fields.items()
    return [line for line in lines if what in (None, line.what) and wanted <= vars(line).items()]


@functools.cache
def node_record():
    return Record(os.environ["FAULTS_RECORD"])


def note(what, **fields):
    """Adds a line from inside a node."""
    node_record().add(what, node=os.environ["FAULTS_NODE"], **fields)
