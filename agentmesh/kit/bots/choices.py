"""Approvals where there are no buttons: the person answers with a number."""

from __future__ import annotations

import logging
import re
import time
import unicodedata
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    Approval,
    BusError,
    ConnectorError,
    Inbound,
    Kind,
    Outbound,
    Unavailable,
    Verdict,
)
from agentmesh.kit.questions import wording

__all__ = ["Choices"]

#: A person, their group and their thread.
_Place = tuple[str, str | None, str | None]
_Tell = Callable[[Outbound], Awaitable[object]]

_OPTIONS: dict[str, Verdict] = {"Allow": True, "Deny": False, "Always, in this session": "always"}
_HOW = "Answer with a number:"
_WORDS = {"allow": 0, "yes": 0, "deny": 1, "no": 1, "always": 2}
_ANSWER = re.compile(r"\s*+(?:@\S++\s++)*+(\w++)[.。)!]?\s*+")
_OFFER = re.compile(rf"^{_HOW}\n([0-9]{{1,9}})\. {next(iter(_OPTIONS))}$", re.MULTILINE)
# How far the platform's clock may be behind ours.
_SKEW_SECONDS = 5


@attrs.define(eq=False)
class _Open:
    """An approval that waits for its answer."""

    place: _Place
    #: The number of its first option.
    first: int
    asked: float = attrs.Factory(time.time)
    answered: anyio.Event = attrs.Factory(anyio.Event)
    verdict: Verdict = False


def _choice_in(word: str, first: int) -> int | None:
    numbers = {str(first + index): index for index in range(len(_OPTIONS))}
    # A word doesn't say which approval it is for.
    return (numbers | _WORDS if first == 1 else numbers).get(word)


class Choices:
    """A bot's open approvals, each with numbers of its own. It outlives a lost connection."""

    _tell: _Tell
    _tasks: TaskGroup
    _log: logging.Logger

    def __init__(self) -> None:
        self._open: list[_Open] = []
        #: The last number given out. It grows until all is answered, so a late "1" allows nothing new.
        self._last: dict[_Place, int] = {}
        self._taken: deque[tuple[_Place, str]] = deque(maxlen=256)
        #: The group, the thread and the first number of each approval that another of our bots has open.
        self._overheard: deque[tuple[str | None, str | None, int]] = deque(maxlen=256)

    def connect(self, tell: _Tell, tasks: TaskGroup, log: logging.Logger) -> None:
        """Comes before any other call, and again with each new connection. ``tell`` delivers a notice."""
        self._tell, self._tasks, self._log = tell, tasks, log

    async def ask(self, approval: Approval) -> Verdict:
        """Waits for the answer. Cancelling it closes the question."""
        place = (approval.origin.peer, approval.origin.group, approval.origin.thread)
        others = (first + len(_OPTIONS) - 1 for first in self._others_in(place))
        asked = _Open(place, max([self._last.get(place, 0), *others]) + 1)
        self._last[place] = asked.first + len(_OPTIONS) - 1
        options = "".join(f"\n{number}. {label}" for number, label in enumerate(_OPTIONS, asked.first))
        self._open.append(asked)
        try:
            await self._tell(_notice(approval, f"{asked.asked}", f"{wording(approval)}\n\n{_HOW}{options}"))
            await asked.answered.wait()
        finally:
            self._open.remove(asked)
            if not asked.answered.is_set():
                # The connector may have stopped before the question did.
                with suppress(RuntimeError):
                    self._tasks.start_soon(self._close, approval)
            elif not any(other.place == place for other in self._open):
                del self._last[place]
        return asked.verdict

    def overhear(self, text: str, group: str, thread: str | None) -> None:
        """For what another of the mesh's bots says in a group. Both will see the answer to its approval."""
        offers = _OFFER.findall(text)
        if offers and (offer := (group, thread, int(offers[-1]))) not in self._overheard:
            self._overheard.append(offer)

    def take(self, message: Inbound) -> bool:
        """Whether the message answers an approval of its sender's. If so, it is not to be submitted."""
        place = (message.peer, message.group, message.thread)
        if (place, message.id) in self._taken:
            return True
        found = _ANSWER.fullmatch(unicodedata.normalize("NFKC", message.text).casefold())
        # A reply to something else may answer an agent's question, which has numbers too.
        if not found or message.bot or (message.quoted and _HOW not in message.quoted):
            return False
        here = [asked for asked in self._open if asked.place == place and not asked.answered.is_set()]
        others = self._others_in(place)
        if found[1] in _WORDS and here and len(here) + len(others) > 1:
            return False
        if theirs := [first for first in others if _choice_in(found[1], first) is not None]:
            # If both bots asked in the same moment, the numbers are the same, and must allow neither.
            if all(asked.first != theirs[0] for asked in here):
                self._overheard.remove((message.group, message.thread, theirs[0]))
            return True
        for asked in here:
            # What was said during downtime is no answer to what is asked after it.
            is_older = message.sent is not None and message.sent < asked.asked - _SKEW_SECONDS
            if not is_older and (choice := _choice_in(found[1], asked.first)) is not None:
                asked.verdict = list(_OPTIONS.values())[choice]
                asked.answered.set()
                if message.id is not None:
                    self._taken.append((place, message.id))
                return True
        return False

    def _others_in(self, place: _Place) -> list[int]:
        return [first for group, thread, first in self._overheard if (group, thread) == place[1:]]

    async def _close(self, approval: Approval) -> None:
        text = f"{approval.agent}'s request for approval got no answer, and is closed."
        try:
            await self._tell(_notice(approval, "closed", text))
        except (BusError, ConnectorError, Unavailable) as error:
            self._log.debug("The end of an approval was not shown: %s", error)


def _notice(approval: Approval, which: str, text: str) -> Outbound:
    return Outbound(
        id=f"approval:{approval.id}:{which}",
        chain=approval.chain,
        kind=Kind.NOTICE,
        sender="mesh",
        text=text,
        origin=approval.origin,
    )
