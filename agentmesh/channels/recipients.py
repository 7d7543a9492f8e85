"""Which agents a channel's message is for, and which of our bots calls them."""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.chat import Inbound
from agentmesh.envelope import Origin
from agentmesh.routing.addressing import Addressed, address
from agentmesh.routing.directory import ChannelCard, Directory
from agentmesh.settings import Route


def addressed(
    message: Inbound,
    origin: Origin,
    directory: Directory,
    channel: ChannelCard,
    *,
    routes: Sequence[Route],
    require_mention: bool,
    followed_agent: str | None,
) -> Addressed:
    """By what the connector knows of the message, and by its text."""
    if message.agent is not None:
        name = directory.find(message.agent).name
        if channel.may_reach(name):
            return Addressed(text=message.text, agents=(name,))
        return Addressed(text=message.text, refused=(name,))
    bots = (card for card in directory.channels.values() if card.channel == channel.channel)
    bots_agent = next(
        (card.agent for card in bots if card.self_id and card.self_id == message.replied_peer), None
    )
    found = address(
        message.text,
        directory,
        origin=origin,
        channel=channel,
        routes=routes,
        require_mention=require_mention and not message.mentioned,
        replied_agent=directory.shown_as(message.replied_agent) or bots_agent,
        # A reply to another person is no follow-up.
        followed_agent=None if message.replied_peer else followed_agent,
    )
    # Bots reply to everything, so in a group only a mention counts.
    if message.bot and message.group is not None and not found.explicit:
        return Addressed(text=message.text)
    return found


def is_ours(agent: str, channel: ChannelCard, bots: Sequence[ChannelCard]) -> bool:
    """Where a group's bots can't tell that they saw the same message, each agent is one bot's to call."""
    able = [card for card in bots if card.may_reach(agent)]
    chosen = [card for card in able if card.agent == agent] or able
    return not chosen or chosen[0].name == channel.name
