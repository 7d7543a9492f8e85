"""Converters for the channel's keys. No error repeats a value that may be a secret."""

from __future__ import annotations

import re
from collections.abc import Iterable

from agentmesh import values
from agentmesh.connector import register_secret
from agentmesh.kit.http import a_url

Ids = Iterable[int | str] | int | str

# Telegram's stand-ins for anonymous admins, for channels and for itself.
_SHARED_IDS = ("1087968824", "136817688", "777000")


def token(value: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\d+:[\w-]+", value.strip(), re.ASCII):
        raise ValueError('expected a token from @BotFather, such as "123456:ABC-def"')
    register_secret(value.strip().partition(":")[2])
    return value.strip()


def user_ids(given: Ids) -> tuple[str, ...]:
    ids = values.strings(given)
    for each in ids:
        if not re.fullmatch(r"[1-9][0-9]*", each):
            raise ValueError(f"expected a numeric user id (the log shows a sender's), got {each!r}")
        if each in _SHARED_IDS:
            raise ValueError(f"expected one sender's id, got {each}, which all anonymous senders share")
    return ids


def group_ids(given: Ids) -> tuple[str, ...]:
    ids = values.strings(given)
    for each in ids:
        if not re.fullmatch(r"-[1-9][0-9]*", each):
            raise ValueError(f"expected a group id, which is negative like -1001234567890, got {each!r}")
    return ids


def base_url(value: str) -> str:
    return a_url(value).rstrip("/")


def webhook_url(value: str | None) -> str | None:
    # A self-hosted Bot API server also delivers over plain HTTP.
    return a_url(value) if value else None


def address(value: str) -> str:
    values.host_and_port(str(value))
    return str(value)
