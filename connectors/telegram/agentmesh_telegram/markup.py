"""Formatted text as Telegram takes it: text and entities, counted in UTF-16."""

from __future__ import annotations

from collections.abc import Mapping

from agentmesh.kit.questions import rows_of
from agentmesh.kit.styled import Room, Styled
from agentmesh_telegram.api import Json


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


ROOM = Room(length=4096, spans=100, measure=units)
NO_PREVIEW = {"link_preview_options": {"is_disabled": True}}


def text_parameters(styled: Styled) -> Json:
    entities = [
        {
            "type": "text_link" if span.type == "link" else span.type,
            "offset": units(styled.text[: span.start]),
            "length": units(styled.text[span.start : span.end]),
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
