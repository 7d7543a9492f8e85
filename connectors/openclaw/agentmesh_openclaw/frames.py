"""Reading the gateway's JSON, whose shape differs from release to release. No I/O."""

from __future__ import annotations

import json
from typing import Any

Frame = dict[str, Any]


def decode(data: str | bytes) -> Frame:
    """The frame, or an empty one if the data is no JSON object."""
    try:
        frame = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return frame if isinstance(frame, dict) else {}


def value_at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *path: str) -> str:
    found = value_at(value, *path)
    return found if isinstance(found, str) else ""


def count_at(value: Any, *path: str) -> int:
    found = value_at(value, *path)
    return found if isinstance(found, int) and found > 0 else 0


def list_at(value: Any, *path: str) -> list[Any]:
    found = value_at(value, *path)
    return found if isinstance(found, list) else []


def message_text(message: Any) -> str:
    """The text of a chat message, whose content is a string or a list of parts."""
    parts = [text_at(part, "text") for part in list_at(message, "content") if text_at(part, "type") == "text"]
    return text_at(message, "content") or "\n".join(parts)
