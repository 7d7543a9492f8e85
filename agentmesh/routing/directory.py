"""What every process knows about the mesh's agents and channels."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import attrs

from agentmesh.chat import COMMANDS
from agentmesh.envelope import AGENT_CHANNEL, Origin
from agentmesh.errors import UnknownAgent, UsageError, nearest
from agentmesh.routing.text.markup import fold
from agentmesh.settings import SessionPolicy
from agentmesh.usage import UNLIMITED, Budget

#: Values of ``Origin.channel`` that are somebody's even when no channel of that type runs, and whose.
TAKEN_NAMES = {
    "api": "`agentmesh ask`, `agentmesh chat` and the library",
    "acp": "`agentmesh acp`",
    "schedule": "schedules",
    "telegram": "Telegram",
    AGENT_CHANNEL: "agents' own calls",
}
_SLASH_OF_A_COMMAND = re.compile(rf"(?<!\S)/(?=(?:{'|'.join(COMMANDS)})\b)")


@attrs.frozen(kw_only=True)
class AgentCard:
    """What the whole mesh knows of one agent."""

    name: str
    type: str = "python"
    description: str = ""
    display_name: str = ""
    avatar: str = ""
    aliases: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()
    may_call: tuple[str, ...] | None = None
    may_post: tuple[str, ...] = ()
    session: SessionPolicy = "per-channel-peer"
    max_hops: int = 10
    max_turns: int = 25
    max_unprompted: int = 60
    briefing: Literal["full", "task"] = "full"
    handover: Literal["mention", "tools"] = "mention"
    hear_failures: bool = False
    #: Whether a turn may come without what the session's earlier turns were told.
    forgets: bool = False
    fallback: tuple[str, ...] = ()
    question_timeout: float = 3600.0
    #: For a chain that it works in, and for its own last 24 hours.
    budget: Budget = UNLIMITED
    daily: Budget = UNLIMITED

    def may_reach(self, agent: str) -> bool:
        return self.may_call is None or agent in self.may_call


@attrs.frozen(kw_only=True)
class ChannelCard:
    """What the whole mesh knows of one channel."""

    name: str
    #: What ``Origin.channel`` holds for its messages.
    channel: str
    agent: str | None = None
    may_call: tuple[str, ...] | None = None
    mirror: bool = True
    self_id: str = ""
    username: str = ""
    groups: tuple[str, ...] = ()
    #: Whether its clients choose their own ids, so that no platform vouches for them.
    chosen_ids: bool = False
    colons_in_ids: bool = False
    command_prefix: str = "/"
    #: Whether it takes invitations, and if so, the people whom mesh.toml allows.
    invitations: bool = False
    allow: tuple[str, ...] = ()

    def may_reach(self, agent: str) -> bool:
        return self.may_call is None or agent in self.may_call

    def as_typed(self, hint: str) -> str:
        """The mesh's own words, with each command as people type it here."""
        return _SLASH_OF_A_COMMAND.sub(lambda _: self.command_prefix, hint)

    def chat_and_thread(self, place: str) -> tuple[str, str]:
        """Of ``chat[:thread]``. Where ids hold colons, only a known group can have a thread."""
        groups = [group for group in self.groups if f"{place}:".startswith(f"{group}:")]
        chat = max(groups, key=len, default=place if self.colons_in_ids else place.partition(":")[0])
        return chat, place[len(chat) + 1 :]


@attrs.frozen(kw_only=True, slots=False, eq=False)
class Directory:
    """A snapshot of the roster. It is hashed by identity, so that work on it can be cached."""

    agents: Mapping[str, AgentCard] = attrs.Factory(dict)
    channels: Mapping[str, ChannelCard] = attrs.Factory(dict)
    identities: Mapping[str, tuple[str, ...]] = attrs.Factory(dict)
    #: By channel: what each person may spend in a day.
    daily: Mapping[str, Budget] = attrs.Factory(dict)
    #: Removed agents whose last turns run in this process. They can call, but not be called.
    leaving: Mapping[str, AgentCard] = attrs.Factory(dict)

    @cached_property
    def handles(self) -> Mapping[str, str]:
        """Every name that may follow an ``@``, case-folded, with its agent. A real name beats the rest."""
        bots = {c.username: c.agent for c in self.channels.values() if c.username and c.agent in self.agents}
        aliases = {alias: card.name for card in self.agents.values() for alias in card.aliases}
        names = {name: name for name in self.agents}
        return {
            fold(handle): agent
            for table in (bots, aliases, names)
            for handle, agent in table.items()
            if agent
        }

    def find(self, name: str) -> AgentCard:
        """The agent with this name or alias."""
        found = name if name in self.agents else self.handles.get(fold(name.strip().lstrip("@＠")))
        if found is None:
            raise UnknownAgent(f"There is no agent named {name[:80]!r}. {nearest(name[:80], self.agents)}")
        return self.agents[found]

    def card(self, agent: str) -> AgentCard | None:
        """Also of an agent that is leaving."""
        return self.agents.get(agent) or self.leaving.get(agent)

    def caller(self, agent: str) -> AgentCard:
        return self.card(agent) or self.find(agent)

    def id_space(self, card: ChannelCard) -> str | None:
        """What ``Origin.id_space`` holds for this channel's messages."""
        if not card.chosen_ids:
            return None
        others = (other.channel for other in self.channels.values() if other.name != card.name)
        return f"~{card.name}" if card.name in TAKEN_NAMES or card.name in others else card.name

    def placed(self, origin: Origin) -> Origin:
        """The origin with its ``id_space``, which one that a client wrote, or an old record, lacks."""
        card = self.channels.get(origin.channel)
        if origin.id_space or card is None or not (space := self.id_space(card)):
            return origin
        # A taken name stands for the channel only if the account says so too.
        meant = space == card.name or origin.account == card.name
        return attrs.evolve(origin, id_space=space) if meant else origin

    def as_typed(self, hint: str, origin: Origin) -> str:
        card = self.channels.get(origin.via or "")
        return card.as_typed(hint) if card else hint

    def bots_in(self, channel: str, group: str | None) -> list[ChannelCard]:
        """Our bots in this group, by name."""
        cards = (c for c in self.channels.values() if c.channel == channel and group in c.groups)
        return sorted(cards, key=lambda card: card.name)

    def voice(self, agent: str, origin: Origin) -> str | None:
        """The channel through which an agent speaks to this origin: its own bot, if that is in the group."""
        bots = self.bots_in(origin.channel, origin.group)
        own = [card.name for card in bots if card.agent == agent and self.id_space(card) == origin.id_space]
        return own[0] if own and origin.via not in own else origin.via

    def shown_as(self, name: str | None) -> str | None:
        """The one agent that has this display name, or else the name itself."""
        shown = [card.name for card in self.agents.values() if name and card.display_name == name]
        return shown[0] if len(shown) == 1 and name not in self.agents else name

    def may_post(self, agent: AgentCard, address: str) -> bool:
        """A chat in its ``may_post`` stands for that chat's threads too."""
        name, _, place = address.partition(":")
        chat, _ = self.channels.get(name, ChannelCard(name=name, channel="")).chat_and_thread(place)
        return address in agent.may_post or f"{name}:{chat}" in agent.may_post

    def chat(self, address: str, *, speaker: str) -> Origin:
        """The origin that ``channel:chat[:thread]`` stands for, when no person there asked for anything."""
        name, _, rest = address.partition(":")
        if not rest.partition(":")[0]:
            raise UsageError(f"{address[:80]!r} is no chat. Write it as channel:chat or channel:chat:thread.")
        if name not in self.channels:
            raise UsageError(f"No channel named {name[:80]!r} has run. {nearest(name[:80], self.channels)}")
        card = self.channels[name]
        chat, thread = card.chat_and_thread(rest)
        is_group = chat in card.groups
        return Origin(
            channel=card.channel,
            account=name,
            peer=speaker if is_group else chat,
            group=chat if is_group else None,
            thread=thread or None,
            name=speaker,
            via=name,
            person=False,
            id_space=self.id_space(card),
        )
