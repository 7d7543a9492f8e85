"""Reads Hermes's state.db."""

from __future__ import annotations

import sqlite3
import threading
from pathlib import Path
from typing import Any

import anyio

Row = dict[str, Any]


class Database:
    """A read-only connection that stays open, since a new one costs several times what a query does."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._file_id: tuple[int, int] | None = None

    async def read(self, home: Path, query: str, session: str) -> list[Row] | None:
        """None if there is nothing to read, as with a Hermes in a container."""
        return await anyio.to_thread.run_sync(self._read, home / "state.db", query, session)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _read(self, file: Path, query: str, session: str) -> list[Row] | None:
        with self._lock:
            try:
                return [dict(row) for row in self._connected(file).execute(query, [session])]
            except (OSError, sqlite3.Error):
                self.close()
                return None

    def _connected(self, file: Path) -> sqlite3.Connection:
        # A restore or a change of profile puts another file in its place.
        found = file.stat()
        if self._connection is None or self._file_id != (found.st_dev, found.st_ino):
            self.close()
            address = f"{file.absolute().as_uri()}?mode=ro"
            self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            self._file_id = found.st_dev, found.st_ino
        return self._connection
