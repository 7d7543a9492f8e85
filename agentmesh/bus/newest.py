"""A dict for what is only worth remembering, and must not grow without bound."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Newest(dict[K, V]):
    """Holds the ``size`` keys that were given to ``keep`` last."""

    def __init__(self, size: int) -> None:
        self._size = size

    def keep(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > self._size:
            del self[next(iter(self))]
