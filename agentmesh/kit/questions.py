"""Approvals: a question with two buttons, which work only for the person who began the chain."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import Approval, BusError, ConnectorError, Kind, Origin, Outbound, Unavailable
from agentmesh.kit.styled import Room, printable

__all__ = ["Board", "Questions"]

_Posted = TypeVar("_Posted")

_VERDICTS = {True: "Allowed.", False: "Denied.", None: "Not answered in time."}
_ROOM_FOR_THE_VERDICT = 100


class Board(Protocol[_Posted]):
    """How one platform shows a question with buttons."""

    async def tell(self, notice: Outbound) -> None:
        """Delivers a notice of any length."""

    async def post(self, origin: Origin, text: str, buttons: Mapping[str, str]) -> _Posted:
        """Posts plain text. ``buttons`` maps each label to the value that a press brings back."""

    async def close(self, posted: _Posted, verdict: str) -> None:
        """Adds the verdict to the question, and takes its buttons away."""


@attrs.define
class _Question:
    """A question that is open."""

    peer: str
    answered: anyio.Event = attrs.Factory(anyio.Event)
    answer: bool | None = None
    #: Who else has pressed. Each is logged once, so that nobody can fill the log.
    strangers: set[str] = attrs.Factory(set)


class Questions:
    """A bot's open questions, and the rule of who may answer each."""

    def __init__(self, board: Board[Any], room: Room, tasks: TaskGroup, log: logging.Logger) -> None:
        self._board = board
        self._room = room
        self._tasks = tasks
        self._log = log
        self._open: dict[str, _Question] = {}

    async def ask(self, approval: Approval) -> bool:
        """Waits for the answer. Cancelling it closes the question."""
        key, question = secrets.token_hex(12), _Question(approval.origin.peer)
        self._open[key] = question
        try:
            posted = await self._post(approval, key)
            try:
                await question.answered.wait()
            finally:
                self._soon(lambda: self._board.close(posted, _VERDICTS[question.answer]))
            return bool(question.answer)
        finally:
            del self._open[key]

    def press(self, value: str, presser: str, reply: Callable[[str], Awaitable[object]]) -> None:
        """Takes the press of a button. ``reply`` is called later, with what the presser should read."""
        choice, _, key = value.partition(":")
        question = self._open.get(key)
        if question is None or question.answered.is_set():
            text = "This question is closed."
        elif presser != question.peer:
            text = "Only the person who asked can answer this."
            if presser not in question.strangers:
                question.strangers.add(presser)
                self._log.warning(
                    "Ignored user %s, who pressed a button that is for user %s.", presser, question.peer
                )
        else:
            question.answer = choice == "yes"
            question.answered.set()
            text = _VERDICTS[question.answer]
        self._soon(lambda: reply(text))

    async def _post(self, approval: Approval, key: str) -> Any:
        text, origin = printable(f"{approval.agent} asks for approval:\n{approval.question}"), approval.origin
        if self._room.measure(text) > self._room.length - _ROOM_FOR_THE_VERDICT:
            # Nobody should approve what they could read only a part of.
            await self._board.tell(
                Outbound(
                    id=key, chain=approval.chain, kind=Kind.NOTICE, sender="mesh", text=text, origin=origin
                )
            )
            text = f"{approval.agent} asks for approval of the above."
        return await self._board.post(origin, text, {"Allow": f"yes:{key}", "Deny": f"no:{key}"})

    def _soon(self, call: Callable[[], Awaitable[object]]) -> None:
        """Makes a call on which nothing depends."""

        async def attempt() -> None:
            try:
                await call()
            except (BusError, ConnectorError, Unavailable) as error:
                self._log.debug("The outcome of a question was not shown: %s", error)

        # The connector may have stopped before the question did.
        with suppress(RuntimeError):
            self._tasks.start_soon(attempt)
