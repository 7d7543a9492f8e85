"""What a configuration tells the roster about itself."""

from __future__ import annotations

import socket

from agentmesh.bus.records.codec import NEWEST_FORMAT
from agentmesh.bus.roster import Declaration
from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.envelope import digest
from agentmesh.routing.directory import AgentCard, ChannelCard
from agentmesh.settings import MeshSettings
from agentmesh.usage import Budget

# Code that was not written to expect a failure would take one for an answer.
_PROGRAMS = ("python", "command")
# Somebody else runs them, so they are told no more than they are asked.
_OUTSIDERS = ("a2a",)


def of(config: Config) -> Declaration:
    mesh = config.mesh
    return Declaration(
        agents=tuple(agent_card(agent, mesh) for agent in config.agents.values()),
        channels=tuple(config.channels),
        identities=dict(config.identities),
        max_backlog=mesh.max_backlog,
        max_storage=mesh.max_storage,
        log_text=mesh.log_text,
        reads=NEWEST_FORMAT,
        daily={
            name: budget
            for name, channel in config.channels.items()
            if (budget := Budget.of(channel.options.daily_tokens, channel.options.daily_cost))
        },
    )


def source_of(config: Config) -> str:
    """What makes a later start the same configuration, so that agents which it no longer has are gone."""
    if not config.nats.url:
        return "embedded"
    if config.path:
        return digest(socket.gethostname(), str(config.path))
    return digest(*sorted([*config.agents, *config.channels]))


def agent_card(agent: AgentEntry, mesh: MeshSettings) -> AgentCard:
    options = agent.options
    return AgentCard(
        name=agent.name,
        type=agent.type,
        description=options.description,
        display_name=options.display_name,
        avatar=options.avatar,
        aliases=options.aliases,
        triggers=options.triggers,
        may_call=options.may_call,
        may_post=options.may_post,
        session=options.session or mesh.session,
        max_hops=mesh.max_hops,
        max_turns=mesh.max_turns,
        max_unprompted=mesh.max_unprompted,
        briefing=options.briefing or ("task" if agent.type in _OUTSIDERS else "full"),
        handover=options.handover,
        hear_failures=agent.type not in _PROGRAMS if options.hear_failures is None else options.hear_failures,
        forgets=agent.type == "command"
        or options.mode == "run"
        or bool(options.idle_reset or options.topic_reset),
        fallback=options.fallback,
        question_timeout=options.question_timeout or mesh.question_timeout,
        budget=Budget.of(mesh.max_tokens, mesh.max_cost),
        daily=Budget.of(options.daily_tokens, options.daily_cost),
    )


def channel_card(channel: ChannelEntry) -> ChannelCard:
    """For a channel that this process runs."""
    assert channel.connector
    options, traits = channel.options, channel.connector.traits
    return ChannelCard(
        name=channel.name,
        channel=channel.name if traits.chosen_ids else channel.type,
        chosen_ids=traits.chosen_ids,
        colons_in_ids=traits.colons_in_ids,
        command_prefix=traits.command_prefix,
        invitations=traits.invitations,
        allow=tuple(map(str, getattr(channel.connector, "allow", ()))) if traits.invitations else (),
        agent=options.agent,
        may_call=options.may_call,
        mirror=traits.mirror if options.mirror is None else options.mirror,
    )
