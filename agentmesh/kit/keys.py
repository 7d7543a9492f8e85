"""For the converters of a channel's keys. Spaces around a pasted value don't count."""

from __future__ import annotations

import re
from collections.abc import Iterable

from agentmesh import values
from agentmesh.connector import register_secret

__all__ = ["Ids", "credential", "ids"]

Ids = Iterable[int | str] | int | str


def credential(value: str, pattern: str, expected: str, *, secret: bool = True) -> str:
    """The error does not repeat the value, even of an app's id: its secret may have been put there."""
    if not (isinstance(value, str) and re.fullmatch(pattern, value := value.strip(), re.ASCII)):
        raise ValueError(f"expected {expected}")
    if secret:
        register_secret(value)
    return value


def ids(given: Ids, pattern: str, expected: str) -> tuple[str, ...]:
    """A single id stands for a list of one."""
    found = tuple(each.strip() for each in values.strings(given))
    if wrong := [each for each in found if not re.fullmatch(pattern, each)]:
        raise ValueError(f"expected {expected}, got {wrong[0]!r}")
    return found
