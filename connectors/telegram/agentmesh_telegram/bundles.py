"""Joins the messages that a person sent as one: the pictures of an album, the pieces of a long paste."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from agentmesh_telegram.api import Json
from agentmesh_telegram.entities import ROOM

MAX_PIECES = 32
# Apps cut a paste at a line or a word, as early as half way to the limit.
_PASTE_LENGTH = ROOM.length // 2
_PASTE_GAP_SECONDS = 2


@attrs.frozen(kw_only=True)
class Piece:
    """One Telegram message from a sender who is heard."""

    update: Json
    #: The message's key.
    key: str
    #: Its id as the mesh knows it, which a migration does not change.
    chat: str
    #: Topic and sender.
    source: tuple[int | None, int]
    date: int
    album: str | None
    #: The length of its text in UTF-16, which is 0 for a caption.
    length: int
    command: bool
    #: When it was first seen.
    seen: float

    @property
    def expects_more(self) -> bool:
        return self.album is not None or self.length >= _PASTE_LENGTH

    def continues(self, last: Piece) -> bool:
        if self.album or last.album:
            return self.album == last.album
        soon = self.date - last.date <= _PASTE_GAP_SECONDS
        return last.expects_more and soon and self.length > 0 and not self.command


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
        elif last and last.open and piece.continues(last.pieces[-1]):
            key = last.key
        else:
            key = piece.key
        if last:
            last.open = False
        current = latest[piece.chat, piece.source] = bundles.setdefault(key, Bundle(key, [], open=False))
        if all(piece.key != other.key for other in current.pieces):
            current.pieces.append(piece)
        current.open = piece.expects_more and piece.key not in settled and len(current.pieces) < MAX_PIECES
    return list(bundles.values())
