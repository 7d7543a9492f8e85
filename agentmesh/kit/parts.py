"""A message as the parts that a chat gets: pieces of text under their author's label, then files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

import attrs

from agentmesh.connector import Attachment, Kind, Outbound
from agentmesh.kit import filenames, markdown
from agentmesh.kit.styled import Room, Span, Styled, encodable, printable, split

__all__ = ["ROOM_FOR_THE_VERDICT", "Part", "author", "label", "parts_of"]

Part = Styled | Attachment

#: What a message with buttons leaves free for the line that closes it.
ROOM_FOR_THE_VERDICT = 100

_MAX_PIECES = 10
_LABEL = re.compile(r"\[([^\n\]→]+?)(?: → [^\]\n]+)?\](?:\n|$)")


def label(message: Outbound) -> Styled:
    """The line that names a message's author. Being in the chat, it tells every bot whom a reply is for."""
    if message.kind == Kind.TASK and message.recipient:
        text = f"[{message.author} → {message.recipient}]"
    elif message.labelled and message.kind != Kind.NOTICE:
        text = f"[{message.author}]"
    else:
        return Styled()
    text = printable(text)
    return Styled(f"{text}\n", (Span("bold", 0, len(text)),))


def author(text: str) -> str | None:
    """The name in the label of a message that one of our bots posted."""
    found = _LABEL.match(text)
    return found[1] if found else None


def parts_of(message: Outbound, room: Room, *, files: bool = True) -> list[Part]:
    """Always the same for one message. Long text takes a while, so call it in a thread.

    Where the chat takes ``files``, text that would flood it is its first piece and a file with all of it.
    """
    head, start = label(message), message.text[: 2 * _MAX_PIECES * room.length if files else None]
    styled = Styled(printable(start)) if message.kind == Kind.NOTICE else markdown.parse(start)
    parts: list[Part] = [*islice(_pieces(styled, room, message), _MAX_PIECES + 1 if files else None)]
    if files and (len(parts) > _MAX_PIECES or start != message.text):
        parts[1:] = [Attachment("whole-message.md", encodable(message.text).encode())]
    for file in message.attachments:
        if file.data:
            parts.append(attrs.evolve(file, name=filenames.bare(file.name)))
        else:
            # Platforms take no empty file.
            parts.append(head + Styled(f"({filenames.in_text(file.name)} is empty)"))
    return parts


def _pieces(styled: Styled, room: Room, message: Outbound) -> Iterator[Styled]:
    if message.question and message.question.options:
        room = attrs.evolve(room, length=room.length - ROOM_FOR_THE_VERDICT)
    head = label(message)
    # In a group another bot may take over, and add a label. Its cuts must fall where ours did.
    reserved = head if message.origin.group is None else label(attrs.evolve(message, labelled=True))
    for piece in split(styled, room, reserved):
        yield head + piece.cut(len(reserved.text), len(piece.text))
