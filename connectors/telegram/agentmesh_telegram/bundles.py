"""Joins the messages that a person sent as one: an album, a long paste, forwards and their comment."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs

_MAX_PIECES = 32
_GAP_SECONDS = 2


@attrs.frozen(kw_only=True)
class Piece:
    """One message from a sender who is heard."""

    #: As the platform gave it.
    update: dict[str, Any]
    #: The message's id.
    key: str
    chat: str
    #: Topic and sender.
    source: Hashable
    #: When it was sent, in seconds.
    date: float
    album: str | None
    #: Whether it is words alone, and not a file with a caption.
    text: bool
    #: Whether it is so long that an app may have cut it from a paste.
    long: bool
    command: bool
    forward: bool
    reply: bool
    #: When it was first seen.
    seen: float

    @property
    def patience(self) -> float:
        """How many seconds it waits for a next piece."""
        if self.forward:
            return _GAP_SECONDS
        if self.album or self.long:
            return 1
        # Apps send a comment just ahead of its forwards, and nothing marks it as one.
        return 0.5 if self._may_be_a_comment else 0

    @property
    def _may_be_a_comment(self) -> bool:
        return self.text and not (self.forward or self.command or self.reply)

    def continues(self, earlier: Sequence[Piece]) -> bool:
        last = earlier[-1]
        if self.album and self.album == last.album:
            return True
        if self.date - last.date > _GAP_SECONDS:
            return False
        if self.forward:
            return last.forward or last._may_be_a_comment
        is_text = self.text and not self.command
        if last.forward:
            return is_text and all(piece.forward for piece in earlier)
        return is_text and last.long


@attrs.define
class Bundle:
    """The pieces that make one message for the mesh."""

    #: The key of its first piece, which is the id that the mesh de-duplicates by.
    key: str
    pieces: list[Piece]
    #: Whether it may still grow.
    open: bool


def bundle(pieces: Iterable[Piece], settled: Mapping[str, str]) -> list[Bundle]:
    """Bundles, in the order of their first pieces.

    ``settled`` names the bundle of each piece that may have been submitted before. Such a bundle takes
    no new piece, which the mesh would drop with it as a duplicate, and gives up none, which would run twice.
    """
    bundles: dict[str, Bundle] = {}
    latest: dict[object, Bundle] = {}
    for piece in pieces:
        last = latest.get((piece.chat, piece.source))
        if piece.key in settled:
            key = settled[piece.key]
        elif last and last.open and piece.continues(last.pieces):
            key = last.key
        else:
            key = piece.key
        if last:
            last.open = False
        current = latest[piece.chat, piece.source] = bundles.setdefault(key, Bundle(key, [], open=False))
        if all(piece.key != other.key for other in current.pieces):
            current.pieces.append(piece)
        current.open = piece.patience > 0 and piece.key not in settled and len(current.pieces) < _MAX_PIECES
    return list(bundles.values())
