"""Which agents a person's message is for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import attrs

from agentmesh.chat import COMMANDS
from agentmesh.envelope import Origin
from agentmesh.routing.directory import ChannelCard, Directory
from agentmesh.routing.handles import WORD_END, handles_of, mention_pattern, spellings
from agentmesh.routing.text.markup import fold, prose
from agentmesh.settings import Route

_COMMAND = re.compile(
    r"\s*+(?P<mentions>(?:[@＠][^\s/@＠]++[\s,，]*+){0,32})"
    r"/(?P<name>[A-Za-z]++)(?:@(?P<bot>\w++))?(?P<argument>\s.*)?",
    re.DOTALL,
)
_ANY_BOTS_COMMAND = re.compile(r"\s*+/\w++@(\w++)(?!\S)")
_AFTER_TRIGGER = re.compile(r"[ \t]*+(?:[：，]|[:,](?![^\w\s]))?")
_OTHERS_MENTIONS = re.compile(r"\s*+(?:@[\w-]++[\s,，、]*+){1,32}")


class Command(NamedTuple):
    """One of the mesh's commands, as a person typed it."""

    name: str
    #: The bot that it names, as in ``/stop@alpha_bot``.
    bot: str = ""
    argument: str = ""


@attrs.frozen(kw_only=True)
class Addressed:
    """Where a person's message goes."""

    #: Who gets the message. Empty if nobody does.
    agents: tuple[str, ...] = ()
    #: The message without its trigger.
    text: str
    #: Agents that it names, but that the channel may not call.
    refused: tuple[str, ...] = ()
    #: Whether a trigger or a mention chose the agents.
    explicit: bool = False


def address(
    text: str,
    directory: Directory,
    *,
    origin: Origin,
    channel: ChannelCard,
    routes: Sequence[Route],
    require_mention: bool,
    replied_agent: str | None,
    followed_agent: str | None = None,
) -> Addressed:
    """Applies the first that fits of: trigger, mentions, reply, follow-up, route, the channel's agent."""
    if command := _ANY_BOTS_COMMAND.match(text):
        if fold(command[1]) == fold(channel.username):
            require_mention, replied_agent, followed_agent = False, None, None
        elif origin.group is not None:
            return Addressed(text=text)
    if triggered := match_trigger(text, directory):
        return _named([triggered[0]], triggered[1], channel)
    words = prose(text, keep_quotations=True) if "@" in text or "＠" in text else ""
    if words and (mentioned := _mentioned(words, directory)):
        return _named(mentioned, text, channel)

    candidates = [replied_agent] if replied_agent in directory.agents else []
    if followed_agent in directory.agents and not _OTHERS_MENTIONS.match(text + " "):
        candidates.append(followed_agent)
    # A bot with no agent of its own is no handle, yet whoever mentions it has met the requirement.
    if origin.group is None or not require_mention or _mentions_bot(words, channel):
        candidates += [*_routed(origin, routes), channel.agent]
    agent = next((agent for agent in candidates if agent and channel.may_reach(agent)), None)
    return Addressed(agents=(agent,) if agent else (), text=text)


def match_trigger(text: str, directory: Directory) -> tuple[str, str] | None:
    """The agent whose trigger opens the text, and the rest of the text. The longest trigger wins."""
    triggers, longest = _triggers(directory)
    text = text.lstrip()
    for length in range(min(longest, len(text)), 0, -1):
        agent = triggers.get(fold_trigger(text[:length]))
        if agent and WORD_END.match(text, length):
            separator = text[length - 1].isalnum() and _AFTER_TRIGGER.match(text, length)
            return agent, text[separator.end() if separator else length :].lstrip()
    return None


def fold_trigger(trigger: str) -> str:
    """The form in which triggers are compared."""
    return fold(trigger).replace("：", ":")


def parse_command(text: str, directory: Directory) -> Command | None:
    """The command, if the message is one and nothing else. "/new york is big" is none."""
    match = _COMMAND.fullmatch(text)
    if not match or ((name := match["name"].lower()) not in COMMANDS and name != "start"):
        return None
    bot, argument = match["bot"] or "", (match["argument"] or "").strip()
    if name == "stop":
        called = [
            directory.handles.get(fold(word)) for word in re.findall(r"[^\s,，@＠]+", match["mentions"])
        ]
        # One word is meant as a name, even a wrong one. More are a sentence, unless they are an alias.
        if len(argument.split()) > 1 and fold(argument.lstrip("@＠")) not in directory.handles:
            return None
        return Command(name, bot, argument or (called[0] or "" if len(called) == 1 else ""))
    return Command(name, bot, argument) if name == "steer" or not argument else None


@lru_cache(maxsize=8)
def _triggers(directory: Directory) -> tuple[dict[str, str], int]:
    # Sorted, so that all processes agree even if two of them brought the same trigger.
    triggers = {
        form: name
        for name in sorted(directory.agents, reverse=True)
        for trigger in directory.agents[name].triggers
        for form in spellings(fold_trigger(trigger.strip()))
    }
    # Each underscore or hyphen may come with an escape.
    return triggers, max((len(form) + form.count("_") + form.count("-") for form in triggers), default=0)


def _named(agents: Sequence[str], text: str, channel: ChannelCard) -> Addressed:
    return Addressed(
        agents=tuple(agent for agent in agents if channel.may_reach(agent)),
        refused=tuple(agent for agent in agents if not channel.may_reach(agent)),
        text=text,
        explicit=True,
    )


def _mentioned(words: str, directory: Directory) -> list[str]:
    handles = handles_of(directory)
    if opener := handles.first_mention.match(words):
        return handles.run_from(opener)
    first = handles.mention.search(words)
    if first and _OTHERS_MENTIONS.fullmatch(words, 0, first.start()):
        return handles.run_from(first)
    return [handles.agent(first)] if first else []


def _mentions_bot(words: str, channel: ChannelCard) -> bool:
    return bool(words and channel.username and re.search(mention_pattern([fold(channel.username)]), words))


def _routed(origin: Origin, routes: Sequence[Route]) -> list[str]:
    """The agents of the routes that match: the most specific first, then in the order of the file."""
    actual = (origin.peer, origin.thread, origin.chat, origin.account, origin.channel)
    matching = []
    for route in routes:
        match = route.match
        wanted = (match.peer, match.thread, match.chat, match.account, match.channel)
        if all(want in (None, have) for want, have in zip(wanted, actual, strict=True)):
            matching.append(([want is None for want in wanted], route.agent))
    return [agent for _, agent in sorted(matching, key=lambda found: found[0])]
