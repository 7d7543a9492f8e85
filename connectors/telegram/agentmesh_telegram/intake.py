"""Takes updates into the mesh, whether they were polled or pushed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agentmesh.connector import Inbox
from agentmesh_telegram.api import Json
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.bundles import Bundle, Piece, bundle
from agentmesh_telegram.buttons import Buttons
from agentmesh_telegram.gate import Gate
from agentmesh_telegram.reader import Reader, topic_of
from agentmesh_telegram.styled import encodable, units

#: Telegram remembers the last choice that any program made, so every request states it.
ALLOWED_UPDATES = ("message", "callback_query")
#: How long an album or a paste waits for its next piece.
JOIN_SECONDS = 1.0

_SETTLED_KEY = "bundles"
# Telegram replays at most one batch, of a hundred updates.
_SETTLED_PIECES = 500


class Intake:
    def __init__(self, bot: Bot, inbox: Inbox, gate: Gate, reader: Reader, buttons: Buttons) -> None:
        self._bot = bot
        self._inbox = inbox
        self._gate = gate
        self._reader = reader
        self._buttons = buttons
        self._settled: dict[str, str] = {}
        #: When each update of the last call was first seen, or None once it has been dealt with.
        self._seen: dict[int, float | None] = {}

    async def load(self) -> None:
        self._settled = dict(await self._bot.context.store.get(_SETTLED_KEY) or ())

    async def take(self, updates: Sequence[Json], *, wait: bool = True) -> list[Json]:
        """Stores the updates in the mesh, except for those that it returns.

        They wait for more pieces: keep them safe, and offer them again after ``JOIN_SECONDS``.
        """
        now = self._bot.clock.now()
        self._seen = {update["update_id"]: self._seen.get(update["update_id"], now) for update in updates}
        pieces = []
        for update in updates:
            if (seen := self._seen[update["update_id"]]) is None:
                continue
            piece = None
            with self._skipping(update):
                piece = await self._sort(update, seen)
            if piece:
                pieces.append(piece)
            else:
                self._seen[update["update_id"]] = None
        waiting: set[str] = set()
        for each in bundle(pieces, self._settled):
            if wait and each.open and now - each.pieces[-1].seen < JOIN_SECONDS:
                waiting.update(piece.key for piece in each.pieces)
            else:
                await self._submit(each)
                self._seen.update((piece.update["update_id"], None) for piece in each.pieces)
        return [piece.update for piece in pieces if piece.key in waiting]

    async def _sort(self, update: Json, seen: float) -> Piece | None:
        """Deals with all but the messages that are to be heard."""
        if "callback_query" in update:
            self._buttons.press(update["callback_query"])
            return None
        if "message" not in update:
            self._bot.context.log.info("Skipped update %s: it is not a new message.", update["update_id"])
            return None
        message = update["message"]
        chat_id = int(message["chat"]["id"])
        if "migrate_to_chat_id" in message or "migrate_from_chat_id" in message:
            old = int(message.get("migrate_from_chat_id", chat_id))
            if self._bot.groups.known_as(old):
                await self._bot.groups.migrate(old, int(message.get("migrate_to_chat_id", chat_id)))
            return None
        if not self._gate.admits(message):
            return None
        text = encodable(message.get("text", ""))
        return Piece(
            update=update,
            key=self._bot.message_key(message, update["update_id"]),
            source=(chat_id, topic_of(message), int(message["from"]["id"])),
            date=int(message["date"]),
            album=message.get("media_group_id"),
            length=units(text),
            command=any(e["type"] == "bot_command" and not e["offset"] for e in message.get("entities", ())),
            seen=seen,
        )

    async def _submit(self, joined: Bundle) -> None:
        inbound = None
        with self._skipping(joined.pieces[0].update):
            inbound = await self._reader.read(
                joined.key, [piece.update["message"] for piece in joined.pieces]
            )
            if inbound is None:
                self._bot.context.log.info(
                    "Skipped update %s: it holds nothing that an agent could read.",
                    joined.pieces[0].update["update_id"],
                )
        if inbound is None:
            return
        if joined.pieces[0].expects_more:
            settled = {**self._settled, **{piece.key: joined.key for piece in joined.pieces}}
            latest = list(settled.items())[-_SETTLED_PIECES:]
            await self._bot.context.store.put(_SETTLED_KEY, latest, expires=True)
            self._settled = dict(latest)
        await self._inbox.submit(inbound)

    @contextmanager
    def _skipping(self, update: Json) -> Iterator[None]:
        """Keeps an update of an unexpected shape from blocking those after it."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            self._bot.context.log.warning(
                "Skipped update %s, which is malformed (%s).", update["update_id"], type(error).__name__
            )


def is_update(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("update_id"), int)
