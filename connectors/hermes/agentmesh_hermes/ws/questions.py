"""Answers to what Hermes asks in the middle of a turn. It waits minutes for each."""

from __future__ import annotations

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from agentmesh.connector import Turn
from agentmesh_hermes.words import kind_of
from agentmesh_hermes.ws.link import Dropped, Event, Link

_DECLINED = {
    "clarify": {
        "answer": "Nobody can answer this way. Use your own judgement, or end your reply with the question."
    },
    "sudo": {"password": ""},
    "secret": {"value": ""},
    "terminal.read": {"text": ""},
}


async def decline(link: Link, event: Event) -> None:
    """Says no, if the event is a question."""
    if not event.type.endswith(".request"):
        return
    kind = event.type.removesuffix(".request")
    if kind == "approval":
        await _decide(link, event, allowed=False)
    elif event.request is not None:
        await link.respond(event, _DECLINED[kind] if kind == "clarify" else None)
    else:
        request_id = event.payload.get("request_id")
        await link.post(f"{kind}.respond", request_id=request_id, **_DECLINED.get(kind, {}))


class Approvals:
    """A turn's requests for approval, which are put to its person while its events keep being read.

    An answer in the event style names no request: it goes to the oldest one that Hermes still has. So a
    yes is sent only while it can mean no other command than the one that the person saw.
    """

    def __init__(self, link: Link, turn: Turn, tasks: TaskGroup) -> None:
        self._link, self._turn, self._tasks = link, turn, tasks
        self._unnamed: tuple[Event, anyio.CancelScope] | None = None

    async def ask(self, event: Event) -> None:
        scope = anyio.CancelScope()
        if event.request is None:
            if await self.withdraw():
                await decline(self._link, event)
                return
            self._unnamed = event, scope
        self._tasks.start_soon(self._ask, event, scope)

    async def withdraw(self) -> bool:
        """Denies the open request, because Hermes may have given up on it. Says whether there was one."""
        if self._unnamed is None:
            return False
        (event, scope), self._unnamed = self._unnamed, None
        scope.cancel()
        await decline(self._link, event)
        return True

    async def _ask(self, event: Event, scope: anyio.CancelScope) -> None:
        danger, command = event.payload.get("description"), event.payload.get("command", "")
        with scope, suppress(Dropped):
            allowed = await self._turn.approve(
                f"Hermes wants to run this ({danger or 'a risky command'}):\n{command}",
                kind=kind_of(danger),
                timeout=await self._patience(event),
            )
            if scope.cancel_called:
                return
            if event.request is None:
                self._unnamed = None
            await _decide(self._link, event, allowed=allowed)

    async def _patience(self, event: Event) -> float:
        """How long Hermes waits for an approval. Its default grew in the versions that ask by request."""
        match await self._link.inquire("config.get", key="full"):
            case {"config": {"approvals": {"timeout": int() | float() as seconds}}} if seconds > 0:
                return float(seconds)
        return 60.0 if event.request is None else 300.0


async def _decide(link: Link, event: Event, *, allowed: bool) -> None:
    # Never "session" or "always": those would answer for later turns, and for other people.
    choice = "once" if allowed else "deny"
    if event.request is None:
        await link.post("approval.respond", session_id=event.session, choice=choice)
    else:
        await link.respond(event, {"choice": choice})
