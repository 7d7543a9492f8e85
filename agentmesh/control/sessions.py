"""Lists sessions, and starts them afresh."""

from __future__ import annotations

from collections.abc import Iterable

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import Owner, agent_mailbox
from agentmesh.envelope import Origin
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.step import session_of
from agentmesh.status import Session


async def list_sessions(bus: Bus, agent: str | None) -> list[Session]:
    """The most recently used first."""
    pattern = f"{Owner('agent', agent).key}.*" if agent else "agent.>"
    cursors = {mailbox: cursor async for mailbox, cursor in bus.mailboxes.cursors.items(pattern)}
    sessions = [
        Session(
            agent=state.agent,
            key=state.key_of(life),
            began=life.began,
            last_turn=life.last_turn,
            turns=life.turns,
            ended_by=life.ended_by or ("reset" if cursor.resets else None),
        )
        for cursor in cursors.values()
        if (state := cursor.session)
        for life in (*state.earlier, state.life)
    ]
    return sorted(sessions, key=lambda session: -session.last_turn)


async def reset_origin(bus: Bus, origin: Origin, cards: Iterable[AgentCard]) -> int:
    """Returns how many of these agents had a session for the origin."""
    directory = bus.roster.directory
    return sum(
        [await bus.mailboxes.reset(agent_mailbox(c.name, session_of(c, origin, directory))) for c in cards]
    )


async def reset_key(bus: Bus, key: str, cards: Iterable[AgentCard]) -> int:
    base, _, number = key.rpartition(":new:")
    session = base if number.isdigit() else key
    return sum([await bus.mailboxes.reset(agent_mailbox(card.name, session)) for card in cards])
