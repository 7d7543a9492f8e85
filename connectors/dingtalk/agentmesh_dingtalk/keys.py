"""Converters for the channel's keys."""

from __future__ import annotations

from agentmesh.kit.http import a_url
from agentmesh.kit.keys import Ids, credential, ids

_ONE_WORD = "one word, as the app's Credentials page shows it"


def client_id(value: str) -> str:
    return credential(value, r"[!-~]+", _ONE_WORD, secret=False)


def client_secret(value: str) -> str:
    return credential(value, r"[!-~]+", _ONE_WORD)


def user_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, r".+", "a user id, as the log shows it")


def group_ids(given: Ids) -> tuple[str, ...]:
    return ids(
        given, r"cid.*", "an id that begins with cid (mention the robot in the group, and the log shows it)"
    )


def base_url(value: str) -> str:
    return a_url(value).rstrip("/").removesuffix("/v1.0")
