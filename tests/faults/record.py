"""What happened, as agents, clients and the suite saw it, in a file that the mesh knows nothing of."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace


class Record:
    """Each line is one append, so the lines of all processes are in one order and outlive a kill."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self._offset = 0
        self._lines = []

    def add(self, what, **fields):
        line = json.dumps({"what": what, "time": time.monotonic(), **fields}) + "\n"
        with self.path.open("ab", buffering=0) as file:
            file.write(line.encode())

    def news(self):
        """The lines that are new since the last call. ``at`` is a line's place in the file."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        known = len(self._lines)
        # A kill can stop a write between two pages, and the next line then follows the torn one.
        texts = (text[text.rindex(b'{"what"') :] for text in data.splitlines())
        self._lines += [SimpleNamespace(at=at, **json.loads(text)) for at, text in enumerate(texts, known)]
        return self._lines[known:]

    def lines(self, what=None, **fields):
        self.news()
        return select(self._lines, what, **fields)


def select(lines, what=None, **fields):
    wanted = (fields | ({"what": what} if what else {})).items()
    return [line for line in lines if wanted <= vars(line).items()]


def note(what, **fields):
    """Adds a line from inside a node."""
    Record(os.environ["FAULTS_RECORD"]).add(what, node=os.environ["FAULTS_NODE"], **fields)
