"""The line that names a message's author. Being in the chat, it tells every bot whom a reply is for."""

from __future__ import annotations

import re

from agentmesh.connector import Kind, Outbound
from agentmesh_telegram.api import Json
from agentmesh_telegram.styled import Span, Styled, printable

_LABEL = re.compile(r"\[([^\s\]]+)(?: → [^\]\n]+)?\](?:\n|$)")


def label(message: Outbound) -> Styled:
    if message.kind == Kind.TASK and message.recipient:
        text = f"[{message.sender} → {message.recipient}]"
    elif message.labelled and message.kind != Kind.NOTICE:
        text = f"[{message.sender}]"
    else:
        return Styled()
    text = printable(text)
    return Styled(f"{text}\n", (Span("bold", 0, len(text)),))


def author(message: Json) -> str | None:
    """The name in the label of a message that one of our bots posted."""
    found = _LABEL.match(message.get("text") or message.get("caption") or "")
    return found[1] if found else None
