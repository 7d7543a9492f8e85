"""Session keys, in OpenClaw's grammar.

OpenClaw folds different ids into one key; we escape them. A key is lower-case ASCII, so that no host can
merge two of them, and no id can pass for a part of the grammar.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from agentmesh.envelope import AGENT_CHANNEL, Origin, digest
from agentmesh.settings import SessionPolicy

_UNSAFE = re.compile(r"[^a-z0-9_.+@-]+")
# "new" is among them because a reset appends ":new:<n>". An empty id needs a mark too.
_KEYWORDS = frozenset({"direct", "group", "thread", "topic", "new", ""})
_LONGEST_PART = 64
_OWNER = Origin().peer

#: In ``[identities]``, ``"*" = ["web:*"]`` takes all the clients of ``web`` at their word.
EVERYONE = "*"


def session_key(
    agent: str, origin: Origin, policy: SessionPolicy, identities: Mapping[str, Sequence[str]]
) -> str:
    """The key of the session in which this agent hears this origin."""
    channel = _escape(origin.channel)
    apart = _is_only_claimed(origin, policy, identities)
    own_channel = f"~{channel}" if apart and origin.id_space != origin.channel else channel
    if origin.group is not None:
        parts = [own_channel, "group", _escape(origin.group)]
    elif policy == "main":
        parts = ["main"]
    # Each agent's host names its own sessions, so equal names from two agents are not one peer.
    elif policy == "per-account-channel-peer" or origin.channel == AGENT_CHANNEL:
        parts = [channel, _escape(origin.account), "direct", _person(origin, identities)]
    elif policy == "per-channel-peer" or apart:
        parts = [own_channel, "direct", _person(origin, identities)]
    else:
        parts = ["direct", _person(origin, identities)]
    return ":".join(["agent", _escape(agent), *parts, *_thread(origin)])


def wait_scope(origin: Origin, identities: Mapping[str, Sequence[str]]) -> str:
    """Equal for any two origins that could share a session, under any policy but ``main``."""
    if origin.group is not None:
        return digest("group", origin.channel, origin.group, origin.thread or None)
    return digest("direct", _person(origin, identities), origin.thread or None)


def _is_only_claimed(origin: Origin, policy: SessionPolicy, identities: Mapping[str, Sequence[str]]) -> bool:
    """Whether a client chose this id, and the owner has not said that it may be believed."""
    if origin.id_space is None:
        return False
    everyone = f"{origin.id_space}:{EVERYONE}" in identities.get(EVERYONE, ())
    if origin.group is not None:
        return not everyone
    links = {f"{origin.id_space}:{origin.peer}"}
    if policy == "per-peer" and ":" not in origin.peer:
        links.add(origin.peer)
    linked = any(not links.isdisjoint(ids) for ids in identities.values())
    # The owner's own id takes a link of its own.
    return not (linked or (everyone and origin.peer != _OWNER))


def _thread(origin: Origin) -> list[str]:
    if not origin.thread:
        return []
    if origin.channel != "telegram":
        return ["thread", _escape(origin.thread)]
    if origin.group is not None:
        return ["topic", _escape(origin.thread)]
    return ["thread", _escape(origin.peer), _escape(origin.thread)]


def _person(origin: Origin, identities: Mapping[str, Sequence[str]]) -> str:
    """The peer's linked name, or else its id, marked if that would pass for a linked name."""
    # An id with no channel holds on all of them. A peer that calls itself "telegram:42" is not such an id.
    channels = (origin.id_space, origin.channel)
    spellings = [
        f"{channel}:{origin.peer}" for channel in channels if channel is not None and ":" not in channel
    ]
    spellings += [origin.peer] if ":" not in origin.peer else []
    names = _linked_names(tuple(identities))
    for spelling in spellings:
        for name, ids in identities.items():
            if spelling in ids:
                return names[name]
    peer = _escape(origin.peer)
    return f"~~{peer}" if peer in names.values() else peer


@lru_cache(maxsize=8)
def _linked_names(names: tuple[str, ...]) -> Mapping[str, str]:
    """Each name as keys spell it: in lower case, unless that would merge two."""
    distinct = len({name.lower() for name in names}) == len(names)
    return {name: _escape(name.lower() if distinct else name) for name in names}


def _escape(part: str) -> str:
    if part in _KEYWORDS:
        return f"~{part}"
    escaped = _UNSAFE.sub(lambda unsafe: "%" + unsafe[0].encode(errors="surrogatepass").hex("%"), part)
    # Hosts limit the length of a key.
    return escaped if len(escaped) <= _LONGEST_PART else f"{escaped[:30]}~{digest(escaped)}"
