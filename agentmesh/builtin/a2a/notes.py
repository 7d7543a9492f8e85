"""What meshes tell each other in A2A's ``metadata``, under one key. Other peers ignore it."""

from __future__ import annotations

from typing import Any

from a2a.types import Message, Task
from google.protobuf.json_format import MessageToDict

KEY = "agentmesh"


def metadata(**notes: Any) -> dict[str, Any]:
    return {KEY: {name: value for name, value in notes.items() if value is not None}}


def read(holder: Message | Task) -> dict[str, Any]:
    """The values are a stranger's, and every number is a float."""
    fields = holder.metadata.fields
    return MessageToDict(fields[KEY].struct_value) if KEY in fields else {}
