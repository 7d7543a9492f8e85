"""Converters for the channel's keys."""

from __future__ import annotations

from agentmesh.connector import register_secret
from agentmesh.kit.http import a_url
from agentmesh.kit.keys import Ids, credential, ids


def token(value: str) -> str:
    expected = "the token from the portal's Bot page, which has two dots, not the client secret"
    value = credential(value, r"(Bot )?[\w-]+\.[\w-]+\.[\w-]+", expected, secret=False).removeprefix("Bot ")
    register_secret(value)
    return value


def snowflakes(given: Ids) -> tuple[str, ...]:
    return ids(given, r"[1-9][0-9]{16,19}", "an id of 17 to 20 digits (Copy ID, in Developer Mode)")


def base_url(value: str) -> str:
    return a_url(value).rstrip("/").removesuffix("/v10")
