"""Drafts where a platform has none: a message that is edited as text comes, and gives way to the reply."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    BusError,
    ConnectorError,
    Context,
    Kind,
    Origin,
    Outbound,
    Progress,
    Unavailable,
)
from agentmesh.kit import markdown
from agentmesh.kit.drafts import Drafts
from agentmesh.kit.pacing import Clock
from agentmesh.kit.styled import Room, Styled, split

__all__ = ["Editor", "Previews"]

_KEY = "previews"
# The end of a turn is told before its reply comes.
_SECONDS_FOR_THE_REPLY = 10
# The end may never be told, if the agent's node dies.
_SECONDS_OF_SILENCE = 300
# Bounds the work of rendering the whole text for each edit.
_MAX_LENGTH = 16_000


class Editor(Protocol):
    """How one platform shows typing, and a message that changes. ``posted`` is any JSON value but None."""

    def takes_drafts(self, origin: Origin) -> bool:
        """Whether this chat sees the text so far. If not, it sees only typing."""

    def has_spare(self, origin: Origin) -> bool:
        """Whether a call now would keep no answer waiting."""

    async def show_typing(self, origin: Origin) -> None:
        """Makes one short try."""

    async def show_draft(self, progress: Progress, text: Styled, posted: Any) -> Any:
        """Makes one short try to edit ``posted`` or, if that is None, to post. Returns ``posted``."""

    async def remove(self, origin: Origin, posted: Any) -> None:
        """Deletes the draft."""


@attrs.define
class _Preview:
    """The draft of one turn."""

    origin: Origin
    turn: str
    expires: float = 0.0
    posted: Any = None
    is_over: bool = False
    lock: anyio.Lock = attrs.Factory(anyio.Lock)


def _key(origin: Origin, chain: str, agent: str) -> str:
    return f"{origin.conversation}:{chain}:{agent}"


class Previews:
    """A bot's posted drafts. One that no reply takes is removed, after a crash at the next start."""

    def __init__(self, editor: Editor, room: Room, context: Context, tasks: TaskGroup, clock: Clock) -> None:
        self._editor = editor
        self._room = room
        self._context = context
        self._tasks = tasks
        self._clock = clock
        self._drafts = Drafts(_Screen(editor, room, self._show), tasks, clock, context.log)
        self._open: dict[str, _Preview] = {}
        self._writing = anyio.Lock()

    async def clean_up(self) -> None:
        """Removes the drafts that an earlier run left. Call it first."""
        if left := await self._context.store.get(_KEY):
            for peer, group, thread, posted in left:
                self.discard(Origin(peer=peer, group=group, thread=thread), posted)
            await self._keep()

    def show(self, progress: Progress) -> None:
        """The body of ``show_progress``."""
        key = _key(progress.origin, progress.chain, progress.agent)
        if key not in self._open:
            self._open[key] = _Preview(progress.origin, progress.turn)
            self._tasks.start_soon(self._watch, key)
        preview = self._open[key]
        if preview.turn != progress.turn:
            preview.turn, preview.is_over = progress.turn, False
        wait = _SECONDS_FOR_THE_REPLY if progress.kind == "idle" else _SECONDS_OF_SILENCE
        preview.expires = self._clock.now() + wait
        if not preview.is_over:
            self._drafts.show(progress)

    async def take(self, message: Outbound) -> Any:
        """Call it at the start of ``send``. Returns the draft that this message replaces, or None.

        The draft is then the caller's, to edit into the message's first part or to ``discard``.
        """
        self._drafts.clear(message.origin)
        preview = self._open.get(_key(message.origin, message.chain, message.sender))
        if preview is None or message.kind not in (Kind.REPLY, Kind.PROGRESS):
            return None
        preview.is_over = message.kind == Kind.REPLY
        return await self._release(preview)

    def discard(self, origin: Origin, posted: Any) -> None:
        """Removes a draft soon, if there is one."""
        if posted is not None:
            # The connector may have stopped during the send.
            with suppress(RuntimeError):
                self._tasks.start_soon(self._remove, origin, posted)

    async def _show(self, progress: Progress, text: Styled) -> None:
        if preview := self._open.get(_key(progress.origin, progress.chain, progress.agent)):
            async with preview.lock:
                if preview.is_over:
                    return
                is_new = preview.posted is None
                preview.posted = await self._editor.show_draft(progress, text, preview.posted)
                if is_new:
                    with suppress(BusError):
                        await self._keep()

    async def _release(self, preview: _Preview) -> Any:
        async with preview.lock:
            posted, preview.posted = preview.posted, None
            if posted is not None:
                try:
                    # Or the next start would delete a draft that has become the reply.
                    await self._keep()
                except BusError:
                    self.discard(preview.origin, posted)
                    return None
            return posted

    async def _watch(self, key: str) -> None:
        preview = self._open[key]
        while (wait := preview.expires - self._clock.now()) > 0:
            await self._clock.sleep(min(wait, _SECONDS_FOR_THE_REPLY))
        del self._open[key]
        preview.is_over = True
        self.discard(preview.origin, await self._release(preview))

    async def _remove(self, origin: Origin, posted: Any) -> None:
        try:
            await self._editor.remove(origin, posted)
        except (ConnectorError, Unavailable) as error:
            self._context.log.info("A draft was not removed. %s", error)

    async def _keep(self) -> None:
        async with self._writing:
            posted = [
                (each.origin.peer, each.origin.group, each.origin.thread, each.posted)
                for each in self._open.values()
                if each.posted is not None
            ]
            await self._context.store.put(_KEY, posted, expires=True)


@attrs.frozen
class _Screen:
    """An editor as ``Drafts`` needs it, which decides when there is a call to spare."""

    _editor: Editor
    _room: Room
    _show_text: Callable[[Progress, Styled], Awaitable[None]]

    def takes_drafts(self, origin: Origin) -> bool:
        return self._editor.takes_drafts(origin)

    def has_spare(self, origin: Origin) -> bool:
        return self._editor.has_spare(origin)

    def compose(self, progress: Progress) -> tuple[Progress, list[Styled]]:
        text = progress.text[:_MAX_LENGTH] if progress.kind == "text" else ""
        return progress, [*split(markdown.parse(text), self._room)]

    async def show(self, origin: Origin, request: tuple[Progress, list[Styled]]) -> None:
        progress, pieces = request
        await (self._show_text(progress, pieces[-1]) if pieces else self._editor.show_typing(origin))
