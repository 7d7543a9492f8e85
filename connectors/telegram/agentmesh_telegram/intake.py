"""Takes updates into the mesh, whether they were polled or pushed."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial

import anyio
from anyio.abc import TaskGroup

from agentmesh.connector import BusError, Inbound, Inbox
from agentmesh.kit.downloads import File
from agentmesh.kit.events import skipping
from agentmesh.kit.questions import Questions, choice_of
from agentmesh_telegram.api import Json
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.bundles import Bundle, Piece, bundle
from agentmesh_telegram.reader import Reader

#: Telegram remembers the last choice that any program made, so every request states it.
ALLOWED_UPDATES = ("message", "callback_query")

# A poll that is repeated within half a second gets only one update.
_REST_SECONDS = 0.6
_RETRY_SECONDS = 5
_SETTLED_KEY, _KEPT_KEY = "bundles", "waiting"
# Telegram replays at most one batch, of a hundred updates.
_SETTLED_PIECES = 500
_MAX_KEPT_BYTES = 400_000


class Intake:
    """The messages on their way in. One waits here for more pieces, or for a download in its own chat."""

    def __init__(
        self, bot: Bot, inbox: Inbox, reader: Reader, questions: Questions, tasks: TaskGroup
    ) -> None:
        self._bot = bot
        self._inbox = inbox
        self._reader = reader
        self._questions = questions
        self._tasks = tasks
        self._store = bot.context.store
        self._settled: dict[str, str] = {}
        #: What the mesh does not have yet, by update id.
        self.waiting: dict[int, Piece] = {}
        #: Those of them that are in the store.
        self._kept: Collection[int] = ()
        self._downloading: set[str] = set()
        self._resting: set[anyio.CancelScope] = set()
        self._in_order, self._writing = anyio.Lock(), anyio.Lock()

    async def load(self) -> None:
        self._settled = dict(await self._store.get(_SETTLED_KEY) or ())
        if kept := await self._store.get(_KEPT_KEY):
            for update in kept:
                await self.add(update)
            await self.keep()

    async def add(self, update: Json) -> None:
        """Deals with the update or, if it is a message that is to be heard, leaves it for ``advance``."""
        async with self._in_order:
            with self._skipping(update):
                if piece := await self._sort(update):
                    self.waiting.setdefault(update["update_id"], piece)
                    self._end_rests()

    async def advance(self) -> None:
        """Submits what need not wait, and begins the downloads. Call it again after ``rest``."""
        async with self._in_order:
            now = self._bot.clock.now()
            # A download may end meanwhile, and its chat's later messages must not pass those left out.
            held = set(self._downloading)
            pieces = [piece for piece in self.waiting.values() if piece.chat not in held]
            for each in bundle(pieces, self._settled):
                last = each.pieces[-1]
                if last.chat not in held and not (each.open and now - last.seen < last.patience):
                    await self._take(each)
                    held.update(self._downloading)

    async def rest(self) -> None:
        """Waits until another piece may have come, or a download has ended."""
        with anyio.CancelScope() as scope:
            self._resting.add(scope)
            try:
                await self._bot.clock.sleep(_REST_SECONDS)
            finally:
                self._resting.remove(scope)

    def is_unstored(self, update: Json) -> bool:
        """Whether a crash would lose it, so that it must not be confirmed."""
        return update["update_id"] in self.waiting and update["update_id"] not in self._kept

    def awaits_download(self, update: Json) -> bool:
        return self.waiting[update["update_id"]].chat in self._downloading

    async def keep(self) -> bool:
        """Puts all that waits in the store, if it fits, so that it can be confirmed."""
        async with self._writing:
            if fits := len(json.dumps([piece.update for piece in self.waiting.values()])) < _MAX_KEPT_BYTES:
                await self._write_kept([*self.waiting])
            return fits

    async def _write_kept(self, ids: Sequence[int]) -> None:
        await self._store.put(_KEPT_KEY, [self.waiting[id].update for id in ids])
        self._kept = ids

    async def _sort(self, update: Json) -> Piece | None:
        if "callback_query" in update:
            query = update["callback_query"]
            reply = partial(self._bot.answer_press, query["id"])
            # An answer keeps its place among the chat's messages, and is confirmed only once it is stored.
            if choice_of(query.get("data", "")) and (piece := await self._reader.piece(update)):
                return piece
            self._questions.press(query.get("data", ""), str(query["from"]["id"]), reply)
        elif "message" not in update:
            self._bot.context.log.info("Skipped update %s: it is not a new message.", update["update_id"])
        elif not await self._bot.groups.follow(update["message"]):
            return await self._reader.piece(update)
        return None

    async def _take(self, joined: Bundle) -> None:
        inbound, first = None, joined.pieces[0]
        with self._skipping(first.update):
            inbound, files = await self._reader.read(joined)
            if inbound is None:
                self._bot.context.log.info(
                    "Skipped update %s: it holds nothing that an agent could read.", first.update["update_id"]
                )
        if inbound and files:
            self._downloading.add(first.chat)
            self._tasks.start_soon(self._download, joined, inbound, files)
        else:
            await self._submit(joined, inbound)

    async def _download(self, joined: Bundle, inbound: Inbound, files: Sequence[File]) -> None:
        whole = None
        with self._skipping(joined.pieces[0].update):
            whole = await self._reader.hearing.attach(inbound, files)
        while True:
            try:
                await self._submit(joined, whole)
                break
            except BusError as error:
                self._bot.context.log.warning("A message with files is not stored yet. %s", error)
                await self._bot.clock.sleep(_RETRY_SECONDS)
        self._downloading.remove(joined.pieces[0].chat)
        self._end_rests()

    def _end_rests(self) -> None:
        for scope in self._resting:
            scope.cancel()

    async def _submit(self, joined: Bundle, inbound: Inbound | None) -> None:
        if inbound and joined.pieces[0].patience:
            async with self._writing:
                settled = {**self._settled, **{piece.key: joined.key for piece in joined.pieces}}
                latest = list(settled.items())[-_SETTLED_PIECES:]
                await self._store.put(_SETTLED_KEY, latest, expires="always")
                self._settled = dict(latest)
        if inbound and (query := joined.pieces[0].update.get("callback_query")):
            reply = partial(self._bot.answer_press, query["id"])
            await self._questions.answer(self._inbox, inbound, query["message"], reply)
        elif inbound:
            await self._inbox.submit(inbound)
        async with self._writing:
            # By key, since a message that came twice is in its bundle once.
            keys = {piece.key for piece in joined.pieces}
            done = {id for id, piece in self.waiting.items() if piece.key in keys}
            if not done.isdisjoint(self._kept):
                await self._write_kept([id for id in self._kept if id not in done])
            for id in done:
                del self.waiting[id]

    def _skipping(self, update: Json) -> AbstractContextManager[None]:
        return skipping(self._bot.context.log, f"update {update['update_id']}")


def is_update(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("update_id"), int)
