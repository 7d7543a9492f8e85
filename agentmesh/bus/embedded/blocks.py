"""Cuts a damaged block file short where nats-server could not find its way through it.

With a wrong length 2.9 reads nothing of the file, and with a wild sequence 2.15 never starts.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

# Each record begins with its length, sequence, time and the length of its subject, and ends in a hash.
_HEAD = struct.Struct("<IQQH")
_SHORTEST = _HEAD.size + 8
# The bits above these are flags.
_LENGTH, _SEQUENCE = 2**31 - 1, 2**62 - 1
_ERASED = 2**63
_WIDEST_SPAN = 2**24 - 1
_INDEX_OF_2_9 = b"\x16\x01"


def cut_short(block: Path, *, index_is_sound: bool) -> None:
    """Does nothing if the damage is inside a record, which the server passes over."""
    data = bytearray(block.read_bytes())
    if (end := _sound_length(data)) == len(data):
        return
    del data[end:]
    if index_is_sound and block.with_suffix(".idx").exists():
        _mark_deleted(data, block.with_suffix(".idx").read_bytes())
    with block.open("r+b") as file:
        file.write(data)
        file.truncate()
    # The server makes them again from the blocks.
    for index in (block.with_suffix(".idx"), block.with_suffix(".fss"), block.with_name("index.db")):
        index.unlink(missing_ok=True)


def _mark_deleted(data: bytearray, index: bytes) -> None:
    """Server 2.9 notes deletions only in the index, which has to go. This notes them in the records."""
    if not index.startswith(_INDEX_OF_2_9):
        return
    rest = iter(index[len(_INDEX_OF_2_9) :])
    # Messages, bytes, the first sequence and its time, the last and its time, deletions; then a hash.
    _, _, first, *_ = islice(_varints(rest), 7)
    deleted = {first + offset for offset in _varints(islice(rest, 8, None))}
    place = 0
    while place + _HEAD.size <= len(data):
        length, sequence, time, subject_length = _HEAD.unpack_from(data, place)
        subject = data[place + _HEAD.size : place + _HEAD.size + subject_length]
        # If a cursor's last version is cut off, an earlier one still knows of the session's resets.
        if (sequence < first or sequence in deleted) and subject.split(b".")[2:4] != [b"state", b"cursor"]:
            _HEAD.pack_into(data, place, length, sequence | _ERASED, time, subject_length)
        place += length & _LENGTH


def _varints(data: Iterator[int]) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0


def _sound_length(data: bytearray) -> int:
    sequences: dict[int, int] = {}
    place = 0
    while place + _HEAD.size <= len(data):
        length, sequence, _, subject_length = _HEAD.unpack_from(data, place)
        sequences[place] = sequence & _SEQUENCE
        if not _SHORTEST + subject_length <= length & _LENGTH <= len(data) - place:
            break
        place += length & _LENGTH
    usual = sorted(sequences.values())[(len(sequences) - 1) // 2] if sequences else 0
    wild = [start for start, sequence in sequences.items() if sequence > usual + _WIDEST_SPAN]
    if place == len(data):
        return min(wild, default=place)
    # The wrong length is that of the last real record. What it led to only looked like one.
    return max(sequences.keys() - wild, default=0)
