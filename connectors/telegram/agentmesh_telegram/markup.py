"""Formatted text as Telegram takes it: text and entities, counted in UTF-16."""

from __future__ import annotations

from collections.abc import Mapping

from agentmesh.kit.questions import rows_of
from agentmesh.kit.styled import Room, Styled, utf16_length
from agentmesh_telegram.api import Json

ROOM = Room(length=4096, spans=100, measure=utf16_length)
NO_PREVIEW = {"link_preview_options": {"is_disabled": True}}


def text_parameters(styled: Styled) -> Json:
    entities = [
        {
            "type": "text_link" if span.type == "link" else span.type,
            "offset": utf16_length(styled.text[: span.start]),
            "length": utf16_length(styled.text[span.start : span.end]),
            **({"url": span.url} if span.url else {}),
            **({"language": span.language} if span.language else {}),
        }
        for span in sorted(styled.spans, key=lambda span: (span.start, -span.end))
    ]
    return {"text": styled.text, "entities": entities or None}


def keyboard(buttons: Mapping[str, str]) -> Json | None:
    # A phone cuts off the labels of a full row.
    rows = [
        [{"text": label, "callback_data": buttons[label]} for label in row]
        for row in rows_of(buttons, width=32, most=4)
    ]
    return {"inline_keyboard": rows} if rows else None
