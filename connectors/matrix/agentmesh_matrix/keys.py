"""Converters for the channel's keys. No error repeats a value that may be a secret."""

from __future__ import annotations

import re
from collections.abc import Iterable

from agentmesh import values
from agentmesh.connector import register_secret
from agentmesh.kit.http import a_url

USER_ID = re.compile(r"@[^\s:]+:\S+")


def token(value: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value.strip()):
        raise ValueError("expected the access token of the bot's account, which has no spaces")
    register_secret(value.strip())
    return value.strip()


def homeserver(value: str) -> str:
    return re.sub(r"(/_matrix(/.*)?|/+)$", "", a_url(value))


def user_ids(given: Iterable[str] | str) -> tuple[str, ...]:
    ids = values.strings(given)
    if wrong := [each for each in ids if not USER_ID.fullmatch(each)]:
        raise ValueError(f'expected a whole user id, such as "@ann:example.org", got {wrong[0]!r}')
    return ids


def room_ids(given: Iterable[str] | str) -> tuple[str, ...]:
    ids = values.strings(given)
    if wrong := [each for each in ids if not re.fullmatch(r"!\S+", each)]:
        raise ValueError(
            f'expected a room\'s id, which begins with "!" (its settings show it), got {wrong[0]!r}'
        )
    return ids
