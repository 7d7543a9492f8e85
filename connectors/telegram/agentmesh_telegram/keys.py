"""Converters for the channel's keys."""

from __future__ import annotations

from agentmesh import values
from agentmesh.connector import register_secret
from agentmesh.kit.http import a_url
from agentmesh.kit.keys import Ids, credential, ids

# Telegram's stand-ins for anonymous admins, for channels and for itself.
_SHARED_IDS = ("1087968824", "136817688", "777000")


def token(value: str) -> str:
    value = credential(
        value, r"\d+:[\w-]+", 'a token from @BotFather, such as "123456:ABC-def"', secret=False
    )
    # The part before it is the bot's id.
    register_secret(value.partition(":")[2])
    return value


def user_ids(given: Ids) -> tuple[str, ...]:
    found = ids(given, r"[1-9][0-9]*", "a numeric user id (the log shows a sender's)")
    if shared := [each for each in found if each in _SHARED_IDS]:
        raise ValueError(f"expected one sender's id, got {shared[0]}, which all anonymous senders share")
    return found


def group_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, r"-[1-9][0-9]*", "a group id, which is negative like -1001234567890")


def base_url(value: str) -> str:
    return a_url(value).rstrip("/")


def webhook_url(value: str | None) -> str | None:
    # A self-hosted Bot API server also delivers over plain HTTP.
    return a_url(value) if value else None


def address(value: str) -> str:
    values.host_and_port(str(value))
    return str(value)
