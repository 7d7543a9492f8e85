"""The commands that work in every chat. None needs a model, and none waits in a queue."""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.bus.mail.mailboxes import Cursor, agent_mailbox
from agentmesh.channels.usage import own_usage
from agentmesh.chat import COMMANDS
from agentmesh.control import activity, presence, sessions
from agentmesh.envelope import Origin
from agentmesh.hosting.services import Services
from agentmesh.routing.addressing import Command
from agentmesh.routing.directory import AgentCard, ChannelCard
from agentmesh.routing.step import session_of
from agentmesh.routing.text.markup import fold


async def chains_for(
    services: Services, command: Command, origin: Origin, stopped: str | None
) -> tuple[str, ...]:
    """The chains that a command would act on now. ``stopped`` is the person's last, if a limit stopped it."""
    if command.name == "continue":
        return (stopped,) if stopped else ()
    if command.name not in ("stop", "steer"):
        return ()
    chains = await services.stops.open_in(origin)
    if command.name == "steer":
        own = sorted((c for c in chains if c.origin.peer == origin.peer), key=lambda chain: chain.began)
        # One that waits behind it is not the one that has gone wrong.
        running = [chain for chain in own if await activity.has_started(services.bus, chain)]
        return tuple(chain.id for chain in running[-1:] or own[:1])
    if command.argument.casefold() == "all":
        return tuple(chain.id for chain in chains)
    if command.argument:
        name = services.engine.directory.handles.get(fold(command.argument.lstrip("@＠")))
        chains = [chain for chain in chains if name in chain.agents_at_work]
    return tuple(chain.id for chain in [c for c in chains if c.origin.peer == origin.peer] or chains)


async def run_command(
    services: Services,
    command: Command,
    origin: Origin,
    channel: ChannelCard,
    chains: Sequence[str],
    *,
    id: str | None = None,
    tried_at: float | None = None,
) -> str | None:
    """Does it, and returns what to tell the chat. A ``UsageError`` or ``Refused`` is for the chat too.

    So that it can be repeated, ``chains`` is what ``chains_for`` gave at first, ``id`` is the same each time,
    and ``tried_at`` is when a try that was cut short began.
    """
    everyone = list(services.engine.directory.agents.values())
    reachable = [card for card in everyone if channel.may_reach(card.name)]
    if command.name == "stop":
        for chain in chains:
            await services.stops.chain(chain, by=origin)
        # Each stopped chain sends a notice of its own.
        return None if chains else _nothing_to_stop(services, command.argument)
    if command.name == "steer":
        if chains and await services.guidance.steer(chains[0], command.argument, id=id):
            return "The correction goes to the running work."
        return "Nothing of yours is running here, so there is nothing to steer."
    if command.name == "continue":
        if not chains:
            return "No limit has stopped your last work here, so there is nothing to continue."
        await services.intake.resume(chains[0])
        return "Going on from where the limit stopped it."
    if command.name == "usage":
        return await own_usage(services, origin)
    if command.name == "new":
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
    if command.name == "agents":
        return "\n".join(map(_introduction, reachable)) or "No agent can be reached from here."
    if command.name == "status":
        work = await activity.describe(services.engine, await services.stops.open_in(origin))
        return "\n\n".join([await _status(services, reachable), *work])
    lines = ["Write @ and an agent's name to reach that agent."]
    if channel.agent and origin.group is None:
        lines.append(f"Anything else goes to {channel.agent}.")
    listed = (channel.as_typed(f"/{name}: {description}") for name, description in COMMANDS.items())
    return "\n".join([*lines, "", *listed])


def _nothing_to_stop(services: Services, argument: str) -> str:
    if argument.casefold() in ("", "all"):
        return "Nothing is running here."
    return f"{services.engine.directory.find(argument).name} is not working here."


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
