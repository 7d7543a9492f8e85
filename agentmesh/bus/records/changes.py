"""The difference between two JSON objects. The order of keys is kept, and null is a value like any other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

Fields = dict[str, Any]
#: A path of keys with its new value, or the path alone for one that is gone.
Change = list[Any]


def changes(old: Fields, new: Fields, path: tuple[str, ...] = ()) -> Iterator[Change]:
    yield from ([[*path, key]] for key in old if key not in new)
    for key, value in new.items():
        if key in old and old[key] == value:
            continue
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from changes(old[key], value, (*path, key))
        else:
            yield [[*path, key], value]


def changed(old: Fields, by: Iterable[Change]) -> Fields:
    """Leaves ``old`` as it is."""
    new = dict(old)
    for (*parents, key), *value in by:
        fields = new
        for parent in parents:
            fields[parent] = dict(fields[parent])
            fields = fields[parent]
        if value:
            fields[key] = value[0]
        else:
            del fields[key]
    return new
