"""Joins the pieces of a streamed message, whatever fields a provider has put in them."""

from __future__ import annotations

from typing import Any

#: Text that comes a few characters at a time, so that two equal pieces are both meant.
_WRITTEN = frozenset(
    {"arguments", "content", "reasoning", "reasoning_content", "reasoning_text", "refusal"}
    | {"summary", "text", "thinking"}
)
#: What says which thing a piece belongs to.
_NAMING = ("format", "id", "index", "name", "role", "type")


def join(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        old = whole.get(key)
        if value is None or (old and key in _NAMING):
            continue
        if isinstance(old, dict) and isinstance(value, dict):
            join(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            for item in value:
                if old and _continues(old[-1], item):
                    join(old[-1], item)
                else:
                    old.append(item)
        elif isinstance(old, str) and isinstance(value, str) and (key in _WRITTEN or value != old):
            whole[key] = old + value
        elif value or not old:
            whole[key] = value


def _continues(last: object, item: object) -> bool:
    """A block of text goes on in the next piece until it is signed. Encrypted ones come whole."""
    if not (isinstance(last, dict) and isinstance(item, dict)):
        return False
    is_open = not (_WRITTEN.isdisjoint(last) or last.get("signature"))
    return is_open and all(last.get(key) == item[key] for key in _NAMING if item.get(key) is not None)
