"""The commands that work in every chat. None needs a model, and none waits in a queue."""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.bus.mail.mailboxes import Cursor, agent_mailbox
from agentmesh.chat import COMMANDS
from agentmesh.control import presence, sessions
from agentmesh.envelope import Origin
from agentmesh.hosting.services import Services
from agentmesh.routing.directory import AgentCard, ChannelCard
from agentmesh.routing.step import session_of


async def run_command(
    services: Services,
    command: str,
    origin: Origin,
    channel: ChannelCard,
    *,
    chains: Sequence[str] | None = None,
    tried_at: float | None = None,
) -> str | None:
    """Does it, and returns what to tell the chat.

    So that it can be repeated, ``chains`` are those that /stop is for, and ``tried_at`` is when a try that
    was cut short began.
    """
    everyone = list(services.engine.directory.agents.values())
    reachable = [card for card in everyone if channel.may_reach(card.name)]
    if command == "stop":
        for chain in chains or ():
            await services.stops.chain(chain)
        found = await services.stops.conversation(origin) if chains is None else len(chains)
        # Each stopped chain sends a notice of its own.
        return None if found else "Nothing is running here."
    if command == "new":
        # What the others were told on this chat's behalf goes too, unless everybody shares that session.
        own = [
            card
            for card in everyone
            if card in reachable or card.session != "main" or origin.group is not None
        ]
        if tried_at is not None:
            own = [card for card in own if not await _is_fresh(services, card, origin, since=tried_at)]
        await sessions.reset_origin(services.bus, origin, own)
        return "The next message starts a fresh session."
    if command == "agents":
        return "\n".join(map(_introduction, reachable)) or "No agent can be reached from here."
    if command == "status":
        return await _status(services, reachable)
    lines = ["Write @ and an agent's name to reach that agent."]
    if channel.agent and origin.group is None:
        lines.append(f"Anything else goes to {channel.agent}.")
    return "\n".join([*lines, "", *(f"/{name}: {description}" for name, description in COMMANDS.items())])


async def _is_fresh(services: Services, card: AgentCard, origin: Origin, *, since: float) -> bool:
    """Whether the session has started afresh since then, or will before any later message."""
    mailboxes = services.bus.mailboxes
    mailbox = agent_mailbox(card.name, session_of(card, origin, services.engine.directory))
    cursor = await mailboxes.cursors.get(mailbox) or Cursor()
    if not cursor.resets:
        return cursor.session is not None and cursor.session.life.began > since
    async for _, first in mailboxes.messages(mailbox, max(cursor.resets)):
        return first.time > since
    return True


def _introduction(card: AgentCard) -> str:
    names = card.name + (f" ({', '.join(card.aliases)})" if card.aliases else "")
    return f"{names}: {card.description}" if card.description else names


async def _status(services: Services, cards: list[AgentCard]) -> str:
    names = {card.name for card in cards}
    lines = [
        f"{agent.name}: {agent.state}, {agent.running} running, {agent.waiting} waiting"
        + (f" ({agent.problem})" if agent.problem else "")
        for agent in (await presence.mesh_status(services.bus)).connectors
        if agent.role == "agent" and agent.name in names
    ]
    return "\n".join(lines) or "No agent can be reached from here."
