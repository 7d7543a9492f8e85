"""Reads a request that came by plain NATS: text, or ``ask``'s arguments as JSON."""

from __future__ import annotations

import base64
import binascii
import json
from typing import Any

from agentmesh.client.client import Client
from agentmesh.envelope import Attachment
from agentmesh.errors import UsageError, nearest

_IDS = ("channel", "account", "peer", "group", "thread", "id")
_KEYS = ("text", *_IDS, "timeout", "attachments")
_ALL_KEYS = (*_KEYS, "max_hops", "max_turns", "max_tokens", "max_cost")


async def answer(client: Client, agent: str, data: bytes) -> dict[str, Any]:
    return (await client.ask(agent, **_arguments(data))).to_json()


def _arguments(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise UsageError("The request must be UTF-8: plain text, or a JSON object with `text`.") from None
    try:
        fields = json.loads(text) if text.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not fields.keys() & {*_KEYS}:
        fields = {"text": text}
    for key, value in fields.items():
        if key not in _ALL_KEYS:
            raise UsageError(f"There is no argument {key[:80]!r}. {nearest(key[:80], _ALL_KEYS)}")
        if key in _IDS and (isinstance(value, bool) or not isinstance(value, str | int | None)):
            raise UsageError(f"`{key}` must be a string or a whole number.")
    arguments = {key: value for key, value in fields.items() if value is not None}
    if not isinstance(arguments.get("text"), str) or not (
        arguments["text"].strip() or arguments.get("attachments")
    ):
        raise UsageError("The request has no text.")
    if not isinstance(timeout := arguments.get("timeout", 1), int | float) or not timeout >= 0:
        raise UsageError("`timeout` must be a number of seconds.")
    return arguments | {"attachments": _attachments(arguments.get("attachments", []))}


def _attachments(files: Any) -> list[Attachment]:
    try:
        return [
            Attachment(
                str(file["name"]), base64.b64decode(file["data"], validate=True), file.get("media_type")
            )
            for file in files
        ]
    except (TypeError, KeyError, binascii.Error, ValueError):
        raise UsageError(
            "`attachments` must be a list of objects with `name`, and `data` in base64."
        ) from None
