"""Buttons for approvals and for an agent's questions. They work only for the person who began the chain."""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    Approval,
    BusError,
    ConnectorError,
    Inbound,
    Inbox,
    Kind,
    Origin,
    Outbound,
    Unavailable,
    Verdict,
)
from agentmesh.kit.events import skipping
from agentmesh.kit.parts import ROOM_FOR_THE_VERDICT
from agentmesh.kit.styled import Room, Styled, printable, split

__all__ = ["Board", "Questions", "choice_of", "rows_of"]

_Posted = TypeVar("_Posted")
_Reply = Callable[[str], Awaitable[object]]

_BUTTONS = {"Allow": "yes", "Deny": "no", "Always, in this session": "always"}
_VERDICTS: Mapping[str, Verdict] = {"yes": True, "no": False, "always": "always"}
_OUTCOMES = {
    True: "Allowed.",
    False: "Denied.",
    "always": "Allowed for the rest of this session.",
    None: "Not answered in time.",
}
_CLOSED, _NOT_YOURS = "This question is closed.", "Only the person who asked can answer this."
_LABEL = Room(length=40)
_CHOICE = re.compile(r"option:([0-9]{1,3}):([!-~]{1,50})")


def buttons_of(message: Outbound) -> dict[str, str]:
    """The labels and values for the options of a question. A value holds all that its press needs."""
    if message.question is None:
        return {}
    options = message.question.options
    labels = [_shortened(option) for option in options]
    if labels != list(options) or len(set(labels)) < len(labels):
        # The message shows each option whole, under this number.
        labels = [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return {label: f"option:{index}:{message.question.id}" for index, label in enumerate(labels)}


def choice_of(value: str) -> tuple[str, int] | None:
    """``Inbound.answers`` and ``Inbound.option``, if the value is one of ``buttons_of``."""
    found = _CHOICE.fullmatch(value)
    return (found[2], int(found[1])) if found else None


def rows_of(labels: Iterable[str], *, width: int, most: int) -> list[list[str]]:
    """Rows of at most so many buttons, which share ``width`` characters equally."""
    rows: list[list[str]] = []
    for label in labels:
        longer = [*rows[-1], label] if rows else []
        if 0 < len(longer) <= most and len(longer) * max(map(len, longer)) <= width:
            rows[-1] = longer
        else:
            rows.append([label])
    return rows


def wording(approval: Approval) -> str:
    """What the person reads, as plain text."""
    text = f"{approval.agent} asks for approval:\n{approval.question}"
    if approval.always != attrs.fields(Approval).always.default:
        text += f'\n\n"Always" covers: {approval.always}'
    return printable(text)


def _shortened(option: str) -> str:
    line = " ".join(printable(option).split())
    start = next(iter(split(Styled(line), _LABEL)), Styled()).text.rstrip()
    return line if line and start == line else f"{start}…"


class Board(Protocol[_Posted]):
    """How one platform shows a question with buttons."""

    async def tell(self, notice: Outbound) -> None:
        """Delivers a notice of any length."""

    async def post(self, origin: Origin, text: str, buttons: Mapping[str, str]) -> _Posted:
        """Posts plain text. ``buttons`` maps each label to the value that a press brings back."""

    async def close(self, posted: _Posted, verdict: str) -> None:
        """Adds the verdict to the question, and takes its buttons away."""


@attrs.define
class _Pending:
    """An approval that waits for its answer."""

    peer: str
    answered: anyio.Event = attrs.Factory(anyio.Event)
    verdict: Verdict | None = None
    #: Who else has pressed. Each is logged once, so that nobody can fill the log.
    strangers: set[str] = attrs.Factory(set)


class Questions:
    """A bot's open approvals, and the presses of all its buttons. It outlives a lost connection."""

    _board: Board[Any]
    _tasks: TaskGroup
    _log: logging.Logger

    def __init__(self, room: Room) -> None:
        self._room = room
        self._pending: dict[str, _Pending] = {}

    def connect(self, board: Board[Any], tasks: TaskGroup, log: logging.Logger) -> None:
        """Comes before any other call, and again with each new connection."""
        self._board, self._tasks, self._log = board, tasks, log

    async def ask(self, approval: Approval) -> Verdict:
        """Waits for the answer. Cancelling it closes the question."""
        key, pending = secrets.token_hex(12), _Pending(approval.origin.peer)
        self._pending[key] = pending
        try:
            posted = await self._post(approval, key)
            try:
                await pending.answered.wait()
            finally:
                self._soon(lambda: self._board.close(posted, _OUTCOMES[pending.verdict]))
            return pending.verdict or False
        finally:
            del self._pending[key]

    def press(self, value: str, presser: str, reply: _Reply) -> None:
        """Takes any press that is not for ``answer``. ``reply`` later gets what the presser should read."""
        choice, _, key = value.partition(":")
        pending = self._pending.get(key)
        if choice_of(value):
            text = _NOT_YOURS
        elif pending is None or pending.answered.is_set():
            text = _CLOSED
        elif presser != pending.peer:
            text = _NOT_YOURS
            if presser not in pending.strangers:
                pending.strangers.add(presser)
                self._log.warning(
                    "Ignored user %s, who pressed a button that is for user %s.", presser, pending.peer
                )
        else:
            pending.verdict = _VERDICTS.get(choice, False)
            pending.answered.set()
            text = _OUTCOMES[pending.verdict]
        self._soon(lambda: reply(text))

    async def answer(self, inbox: Inbox, press: Inbound, posted: Any, reply: _Reply) -> None:
        """Submits the press of a person who is heard. If it doesn't count, the mesh tells them."""
        question = await inbox.open_question(press)
        await inbox.submit(press)
        self._soon(lambda: reply(""))
        if question and press.option is not None and press.option < len(question.options):
            verdict = f"Answered: {_shortened(question.options[press.option])}"
            self._soon(lambda: self._board.close(posted, verdict))

    async def _post(self, approval: Approval, key: str) -> Any:
        text, origin = wording(approval), approval.origin
        if self._room.measure(text) > self._room.length - ROOM_FOR_THE_VERDICT:
            # Nobody should approve what they could read only a part of.
            await self._board.tell(
                Outbound(
                    id=key, chain=approval.chain, kind=Kind.NOTICE, sender="mesh", text=text, origin=origin
                )
            )
            text = f"{approval.agent} asks for approval of the above."
        return await self._board.post(
            origin, text, {label: f"{choice}:{key}" for label, choice in _BUTTONS.items()}
        )

    def _soon(self, call: Callable[[], Awaitable[object]]) -> None:
        """Makes a call on which nothing depends."""

        async def attempt() -> None:
            try:
                with skipping(self._log, "the answer to a press"):
                    await call()
            except (BusError, ConnectorError, Unavailable) as error:
                self._log.debug("The outcome of a question was not shown: %s", error)

        # The connector may have stopped before the question did.
        with suppress(RuntimeError):
            self._tasks.start_soon(attempt)
