"""Finds out which turn, if any, an agent's call comes from."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import anyio
import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.nats.layout import token
from agentmesh.bus.signals import TIME_FOR_OTHER_REPLICAS
from agentmesh.calls.tokens import Bearer, Tokens
from agentmesh.envelope import Envelope, digest
from agentmesh.errors import Refused, UsageError

_ANSWER_TIMEOUT = 10.0


@attrs.frozen(kw_only=True)
class Source:
    """Where a call comes from: an agent, and maybe one of its turns."""

    agent: str
    #: The message whose turn is calling; or, unless ``exact``, the one whose counters the call borrows.
    turn: Envelope | None = None
    attempt: int = 0
    exact: bool = False
    #: For a call from outside any turn: the host's own session, and the channel that reaches the host.
    host_session: str | None = None
    via: str | None = None
    #: Frees the turn's slot while it waits.
    waiting: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    #: Whether the turn is being cut off, so that its rerun will want the calls that it leaves open. Only
    #: its own process knows.
    is_cut_off: Callable[[], bool] | None = None
    #: Told the reason of each refusal.
    on_refusal: Callable[[str], Awaitable[None]] | None = None


#: Inside a turn: its mesh's tokens, and what tells the source of a call. Any client of that mesh obeys it.
calling_turn: ContextVar[tuple[Tokens, Callable[[], Source]] | None] = ContextVar(
    "calling_turn", default=None
)


@attrs.frozen(kw_only=True)
class Inquiry:
    """To the nodes that run an agent: did one of your turns make this call?"""

    agent: str
    host_session: str | None = None
    call: str | None = None


@attrs.frozen(kw_only=True)
class Suspect:
    """A node's answer: that turn, or its turn with the fewest hops left, or none."""

    mailbox: str | None = None
    hops_left: int = 0
    exact: bool = False


@attrs.frozen
class Waiting:
    """A call that was made outside a turn's process has begun or ended its wait."""

    turn: str
    call: str
    waiting: bool


@attrs.frozen
class Refusal:
    """A call that was made outside a turn's process has been refused."""

    turn: str
    reason: str


@asynccontextmanager
async def counting_refusals(source: Source) -> AsyncIterator[None]:
    try:
        yield
    except (Refused, UsageError) as error:
        if source.on_refusal and source.exact:
            await source.on_refusal(error.reason)
        raise


def inquiry_key(agent: str) -> str:
    return f"inquiry.{token(agent)}"


def call_digest(tool: str, arguments: Mapping[str, Any]) -> str:
    return digest(tool, json.dumps(dict(arguments), sort_keys=True, default=str))


async def locate(
    bus: Bus,
    bearer: Bearer,
    *,
    call: str | None = None,
    host_session: str | None = None,
    via: str | None = None,
) -> Source:
    agent = bearer.agent
    if bearer.session and (
        source := await _running(bus, agent, f"{Owner('agent', agent).key}.{bearer.session}")
    ):
        return source
    if not bearer.session:
        suspects = await bus.signals.survey(
            inquiry_key(agent),
            Inquiry(agent=agent, host_session=host_session, call=call),
            Suspect,
            timeout=_ANSWER_TIMEOUT,
            linger=TIME_FOR_OTHER_REPLICAS,
            enough=lambda suspect: suspect.exact,
        )
        for suspect in sorted(suspects, key=lambda suspect: (not suspect.exact, suspect.hops_left)):
            if suspect.mailbox and (source := await _running(bus, agent, suspect.mailbox)):
                return source if suspect.exact else attrs.evolve(source, exact=False, via=via)
    return Source(agent=agent, host_session=host_session, via=via)


async def _running(bus: Bus, agent: str, mailbox: str) -> Source | None:
    started = await bus.mailboxes.started(mailbox)
    if started is None:
        return None
    turn, attempt = started
    return Source(
        agent=agent,
        turn=turn,
        attempt=attempt,
        exact=True,
        waiting=partial(_waiting, bus, turn.id),
        on_refusal=lambda reason: bus.signals.send("refusal", Refusal(turn.id, reason)),
    )


@asynccontextmanager
async def _waiting(bus: Bus, turn: str) -> AsyncIterator[None]:
    call = secrets.token_hex(8)
    await bus.signals.send("waiting", Waiting(turn, call, waiting=True))
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await bus.signals.send("waiting", Waiting(turn, call, waiting=False))
