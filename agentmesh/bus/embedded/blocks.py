"""Cuts a damaged block file short where nats-server could not find its way through it.

With a wrong length 2.9 reads nothing of the file, and with a wild sequence 2.15 never starts.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path

# Each record begins with its length, sequence, time and the length of its subject, and ends in a hash.
_HEAD = struct.Struct("<IQQH")
_SHORTEST = _HEAD.size + 8
# The bits above these are flags.
_LENGTH, _SEQUENCE = 2**31 - 1, 2**62 - 1
_WIDEST_SPAN = 2**24 - 1


def cut_short(block: Path) -> None:
    """Does nothing if the damage is inside a record, which the server passes over."""
    data = block.read_bytes()
    if (end := _sound_length(data)) == len(data):
        return
    os.truncate(block, end)
    # The server makes them again from the blocks.
    for index in (block.with_suffix(".idx"), block.with_suffix(".fss"), block.with_name("index.db")):
        index.unlink(missing_ok=True)


def _sound_length(data: bytes) -> int:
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
