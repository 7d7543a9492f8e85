"""Reads and writes the channel's JSON frames. No I/O."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

from agentmesh.connector import MAX_TEXT_BYTES, Origin
from agentmesh.kit import filenames

# Roomier than the longest text, escapes included, so that the mesh can tell a sender who exceeds that.
MAX_FRAME_BYTES = 4 * MAX_TEXT_BYTES
MAX_DEPTH = 32
MAX_ID_LENGTH = 256
MAX_SESSION_LENGTH = 1024
FEATURES = ("acks", "approvals", "calls-only", "files", "progress", "withdrawals")

# JSON can spell half of a character, as JavaScript does when it cuts a string. UTF-8 can't.
_SURROGATE = re.compile("[\ud800-\udfff]")
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}( ?;[ -~]{1,200})?", re.ASCII)


class FrameError(Exception):
    """Why a frame is skipped. The text goes to the client and the log, so it quotes no value."""

    def __init__(self, message: str, code: str = "bad_frame") -> None:
        super().__init__(message)
        self.code = code


@attrs.frozen
class Frame:
    """What a client sent. Each field is checked as it is read."""

    fields: Mapping[str, Any]

    @classmethod
    def parse(cls, data: str | bytes) -> Frame:
        try:
            fields = _repaired(json.loads(data), MAX_DEPTH)
        except RecursionError:
            raise FrameError(f"The frame is nested more than {MAX_DEPTH} levels deep.") from None
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise FrameError(
                'Expected a JSON object, such as {"type": "message", "userId": 1, "text": "hi"}.'
            )
        return cls(fields)

    def text(self, name: str, *, required: bool = False) -> str:
        value = self.fields.get(name)
        if value is None and not required:
            return ""
        if not isinstance(value, str) or (required and not value.strip()):
            raise FrameError(f'"{name}" must be a string{" that is not blank" if required else ""}.')
        return value

    def flag(self, name: str) -> bool:
        value = self.fields.get(name)
        if value is not None and not isinstance(value, bool):
            raise FrameError(f'"{name}" must be true or false.')
        return bool(value)

    def table(self, name: str) -> Mapping[str, Any]:
        value = self.fields.get(name)
        if value is not None and not isinstance(value, dict):
            raise FrameError(f'"{name}" must be an object.')
        return value or {}

    def frames(self, name: str) -> list[Frame]:
        value = self.fields.get(name)
        if value is not None and not (isinstance(value, list) and all(isinstance(v, dict) for v in value)):
            raise FrameError(f'"{name}" must be a list of objects.')
        return [Frame(fields) for fields in value or ()]

    def count(self, name: str, what: str = "a whole number of bytes") -> int | None:
        value = self.fields.get(name)
        if value is not None and (type(value) is not int or value < 0):
            raise FrameError(f'"{name}" must be {what}.')
        return value

    def data(self) -> bytes | None:
        if self.fields.get("data") is None:
            return None
        try:
            return base64.b64decode(self.text("data"), validate=True)
        except ValueError:
            raise FrameError('"data" must be standard base64, padded and with no line breaks.') from None

    def file_name(self) -> str:
        name = self.text("name", required=True).strip()
        if name != filenames.bare(name):
            raise FrameError(
                f'"name" must be a file\'s name of up to {filenames.MAX_NAME_LENGTH} characters, '
                "with no folder and no control character."
            )
        return name

    def media_type(self) -> str | None:
        value = self.text("mediaType")
        if value and not _MEDIA_TYPE.fullmatch(value):
            raise FrameError('"mediaType" must be a media type, such as "application/pdf".')
        return value or None

    def id(self, name: str = "id", longest: int = MAX_ID_LENGTH) -> str | None:
        value = self.fields.get(name)
        if value is not None and not _is_id(value, longest):
            raise FrameError(f'"{name}" must be a whole number or a string of 1 to {longest} characters.')
        return None if value is None else str(value)

    def required_id(self) -> str:
        if (value := self.id()) is None:
            raise FrameError('This frame needs an "id".')
        return value

    def features(self) -> frozenset[str] | None:
        value = self.fields.get("features")
        if isinstance(value, str):
            value = [name for name in value.split(",") if name]
        if value is not None and not (isinstance(value, list) and all(name in FEATURES for name in value)):
            raise FrameError(f'"features" must be a list of these: {", ".join(FEATURES)}.')
        return None if value is None else frozenset(value)

    @property
    def reference(self) -> int | str | None:
        """The ``id`` as the client wrote it, if it is valid."""
        value = self.fields.get("id")
        return value if _is_id(value, MAX_ID_LENGTH) else None


def _is_id(value: object, longest: int) -> bool:
    return type(value) in (int, str) and 0 < len(str(value)) <= longest


def _repaired(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if not isinstance(value, list | dict):
        return value
    if depth == 0:
        raise RecursionError
    if isinstance(value, list):
        return [_repaired(item, depth - 1) for item in value]
    return {_repaired(key, 0): _repaired(item, depth - 1) for key, item in value.items()}


def encode(kind: str, fields: Mapping[str, Any]) -> str:
    present = {name: value for name, value in fields.items() if value is not None}
    return _SURROGATE.sub("\ufffd", json.dumps({"type": kind, **present}, ensure_ascii=False))


@attrs.frozen
class Source:
    """The connection and frame that began a chain. It travels as the origin's ``message_id``."""

    connection: str = ""
    reference: int | str | None = None

    def __str__(self) -> str:
        prefix = "" if self.reference is None else "n" if isinstance(self.reference, int) else "s"
        return f"{self.connection}/{prefix}/{self.reference if prefix else ''}"

    @classmethod
    def of(cls, origin: Origin) -> Source:
        match (origin.message_id or "").split("/", 2):
            case [connection, "n", number]:
                return cls(connection, int(number))
            case [connection, "s", string]:
                return cls(connection, string)
            case [connection, *_]:
                return cls(connection)
        return cls()


def address(origin: Origin) -> dict[str, Any]:
    """The fields that tell a client where a frame belongs."""
    if origin.channel == "agent":
        return {"session": origin.peer}
    return {"replyTo": Source.of(origin).reference, "userId": origin.peer, "sessionId": origin.thread}
