"""The frames of Feishu's long connection. They are protobuf, of a schema too small to need a library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from agentmesh.kit.bots.sockets import MAX_EVENT_BYTES

_SEQUENCE, _LOG, _SERVICE, _METHOD, _HEADER, _PAYLOAD = 1, 2, 3, 4, 5, 8
_KEY, _VALUE = 1, 2
_NUMBER, _BYTES = 0, 2
_MAX_PIECES, _MAX_UNFINISHED = 1000, 16


@attrs.frozen
class Frame:
    """One frame from Feishu."""

    headers: Mapping[str, str]
    payload: bytes
    #: All other fields, encoded. An acknowledgement repeats them.
    _rest: bytes

    @classmethod
    def decode(cls, data: bytes) -> Frame:
        """Raises ``ValueError`` or ``LookupError`` for anything else."""
        headers, payload, rest = {}, b"", []
        for number, value in _fields(data):
            if number == _PAYLOAD:
                payload = _bytes(value)
                continue
            rest.append(_field(number, value))
            if number == _HEADER:
                pair = dict(_fields(_bytes(value)))
                headers[_bytes(pair[_KEY]).decode()] = _bytes(pair.get(_VALUE, b"")).decode()
        return cls(headers, payload, b"".join(rest))

    def answer(self, payload: bytes) -> bytes:
        return self._rest + _field(_PAYLOAD, payload)


def ping(service: int) -> bytes:
    # The first four are required, so their zeros are written out.
    header = _field(_KEY, b"type") + _field(_VALUE, b"ping")
    fields: dict[int, int | bytes] = {_SEQUENCE: 0, _LOG: 0, _SERVICE: service, _METHOD: 0, _HEADER: header}
    return b"".join(_field(number, value) for number, value in fields.items())


class Pieces:
    """The events that have come in part. A cut may fall inside a character, and pieces in any order."""

    def __init__(self) -> None:
        self._events: dict[str, dict[int, bytes]] = {}

    def join(self, frame: Frame) -> bytes | None:
        """The event that this frame completes, if any."""
        count, index = int(frame.headers.get("sum", 1)), int(frame.headers.get("seq", 0))
        if count <= 1:
            return frame.payload
        id = frame.headers["message_id"]
        pieces = self._events.pop(id, {}) | {index: frame.payload}
        if not 0 <= index < count <= _MAX_PIECES or sum(map(len, pieces.values())) > MAX_EVENT_BYTES:
            raise OverflowError("an event in too many pieces, or too large")
        if len(pieces) == count:
            return b"".join(pieces[index] for index in range(count))
        if len(self._events) == _MAX_UNFINISHED:
            del self._events[next(iter(self._events))]
        self._events[id] = pieces
        return None


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        value, at = _read_varint(data, at)
        if tag & 7 == _NUMBER:
            yield tag >> 3, value
        elif tag & 7 == _BYTES and at + value <= len(data):
            yield tag >> 3, data[at : at + value]
            at += value
        else:
            raise ValueError("a field that is cut short, or of a type that frames don't have")


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number that does not end")


def _bytes(value: int | bytes) -> bytes:
    if isinstance(value, int):
        raise ValueError("a number in the place of bytes")
    return value


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _NUMBER) + _varint(value)
    return _varint(number << 3 | _BYTES) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
