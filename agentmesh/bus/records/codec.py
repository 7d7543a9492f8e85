"""Records to bytes and back. Every record is a JSON object that carries the format's version."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

import cattrs
import orjson

from agentmesh.errors import BusError, Reason, describe
from agentmesh.redaction import get_logger

log = get_logger("agentmesh.bus")

#: That of every record whose class names no ``FORMAT`` of its own. A class that has a ``format`` property is
#: written in the oldest that will do: an older release then refuses only what it would otherwise undo.
FORMAT = 1
#: The highest of any record.
NEWEST_FORMAT = 3

T = TypeVar("T")

# Defaults are left out, so a field's default is part of the format and must never change.
_converter = cattrs.Converter(omit_if_default=True, detailed_validation=False)


def _only_text(value: Any, cls: type[str]) -> str:
    # cattrs would turn any value into a string.
    if type(value) is cls:
        return value
    if not isinstance(value, str):
        raise TypeError(f"expected text, got {type(value).__name__}")
    return cls(value)


_converter.register_structure_hook(str, _only_text)


class Unreadable(BusError):
    """A stored record is damaged, or was written by a newer release."""

    reason = Reason.UNDECODABLE


def to_fields(record: object) -> dict[str, Any]:
    fields: dict[str, Any] = _converter.unstructure(record)
    return fields


def from_fields(cls: type[T], fields: dict[str, Any]) -> T:
    try:
        return _converter.structure(fields, cls)
    except Exception as error:
        raise _invalid(cls, error) from error


def encode(record: object) -> bytes:
    cls: type = type(record)
    format, unstructure, _ = _ways_of(cls)
    return encode_fields(unstructure(record), getattr(record, "format", format))


def encode_fields(fields: dict[str, Any], format: int = FORMAT) -> bytes:
    fields = {"format": format, **fields}
    try:
        return orjson.dumps(fields)
    except TypeError:
        # A lone surrogate, say in a file's name, or a key that is a number.
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


@lru_cache(maxsize=64)
def _report_newer(kind: str, format: int, known: int) -> str:
    """Logs it once, since many readers pass over such a record, or take it for an outage."""
    text = f"A record ({kind.lstrip('_')}) has format {format}; this agentmesh reads {known}. Upgrade it."
    log.warning("%s", text)
    return text


def decode(cls: type[T], data: bytes) -> T:
    known, _, structure = _ways_of(cast(type, cls))
    try:
        fields = orjson.loads(data)
        if fields["format"] > known:
            raise Unreadable(_report_newer(cls.__name__, fields["format"], known), reason=Reason.NEWER_FORMAT)
        record: T = structure(fields, cls)
        return record
    except Unreadable:
        raise
    except Exception as error:
        raise _invalid(cls, error) from error


@cache
def _ways_of(cls: type) -> tuple[int, Callable[[Any], Any], Callable[[Any, Any], Any]]:
    """Its format, and how it is taken apart and put together."""
    return (
        getattr(cls, "FORMAT", FORMAT),
        _converter.get_unstructure_hook(cls),
        _converter.get_structure_hook(cls),
    )


def _invalid(cls: type, error: Exception) -> Unreadable:
    return Unreadable(f"A record is no valid {cls.__name__} ({describe(error)[:200]}).")
