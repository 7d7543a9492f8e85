"""Converters for the channel's keys."""

from __future__ import annotations

import re

from agentmesh.kit.http import a_url
from agentmesh.kit.keys import Ids, credential, ids

USER_ID = re.compile(r"@[^\s:]+:\S+")


def token(value: str) -> str:
    return credential(value, r"[!-~]+", "the access token of the bot's account, which has no spaces")


def user_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, USER_ID.pattern, 'a whole user id, such as "@ann:example.org"')


def group_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, r"!\S+", 'a room\'s id, which begins with "!" (its settings show it)')


def base_url(value: str) -> str:
    return re.sub(r"(/_matrix(/.*)?|/+)$", "", a_url(value))
