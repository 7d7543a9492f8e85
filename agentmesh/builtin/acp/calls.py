"""A tool call of the agent's, pieced together, and how it is shown to whoever approves it."""

from __future__ import annotations

import difflib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from acp import schema


@attrs.define
class ToolCall:
    """All that its start, its updates and its request for permission have said of one call."""

    title: str = "Use a tool"
    #: The protocol's, such as ``edit`` or ``execute``.
    kind: str = "other"
    input: Any = None
    edits: list[schema.FileEditToolCallContent] = attrs.Factory(list)
    #: The program's own fields, which no model writes.
    meta: dict[str, Any] = attrs.Factory(dict)
    has_ended: bool = False
    #: How it was announced, before any update.
    start: schema.ToolCallStart | None = None

    def merge(self, part: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate) -> None:
        self.title = part.title or self.title
        self.kind = part.kind or self.kind
        self.input = part.raw_input or self.input
        self.edits = [item for item in part.content or () if item.type == "diff"] or self.edits
        self.meta |= part.field_meta or {}
        self.has_ended |= part.status in ("completed", "failed")

    def edits_only_within(self, folder: Path) -> bool:
        """Hidden files are not within: they hold hooks and the agent's own permissions."""
        folder = folder.resolve()
        try:
            paths = [(folder / edit.path).resolve().relative_to(folder) for edit in self.edits]
        except (ValueError, OSError, RuntimeError):
            return False
        return bool(paths) and not any(part.startswith(".") for path in paths for part in path.parts)

    @property
    def summary(self) -> str:
        return "Edit a file" if [edit.path for edit in self.edits] == [self.title] else self.title

    @property
    def question(self) -> str:
        """Never cut: the mesh denies what is too long to show whole."""
        match self.input:
            case {"command": str(command)}:
                detail = command
            case arguments if arguments and not self.edits:
                detail = json.dumps(arguments, ensure_ascii=False)
            case _:
                detail = ""
        return "\n".join([self.summary, *([] if detail in self.title else [detail]), *map(_diff, self.edits)])


def _diff(edit: schema.FileEditToolCallContent) -> str:
    old, new = (text.splitlines() for text in (edit.old_text or "", edit.new_text))
    _, _, *changes = [*difflib.unified_diff(old, new, lineterm="", n=2)] or ["", ""]
    return "\n".join([edit.path, *changes])
