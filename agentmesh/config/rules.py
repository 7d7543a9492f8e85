"""What single values must satisfy beyond their types. Each rule raises ValueError."""

from __future__ import annotations

import difflib
import re
import unicodedata
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from agentmesh import usage, values
from agentmesh.config.cron import check_cron
from agentmesh.errors import ConfigError
from agentmesh.settings import (
    AgentOptions,
    ChannelOptions,
    HttpSettings,
    MeshSettings,
    NatsSettings,
    Price,
    Schedule,
)

_LONGEST_NAME = 64
# NATS counts nanoseconds and bytes in 64 bits.
_LONGEST_DURATION = 36500 * 86400
_LARGEST_NUMBER = 2**63 - 1


def check_name(name: str, where: str) -> None:
    """Raises ``ConfigError`` unless this can name an agent or a channel."""
    # Marks are the vowels of many scripts.
    if not (
        isinstance(name, str)
        and 0 < len(name) <= _LONGEST_NAME
        and all(c in "_-" or unicodedata.category(c)[0] in "LMN" for c in name)
    ):
        raise ConfigError(
            f"{where}: expected a name of 1 to {_LONGEST_NAME} letters, digits, _ or -, got {name!r}."
        )
    if name.casefold() == "mesh":
        raise ConfigError(f'{where}: the name "mesh" is reserved for the sender of notices. Choose another.')


def _between(least: int, most: int = _LARGEST_NUMBER) -> Callable[[int], None]:
    def rule(number: int) -> None:
        if number < least:
            raise ValueError(f"expected at least {least}, got {number}")
        if number > most:
            raise ValueError(f"expected at most {most}, got {number}")

    return rule


def _finite(duration: float) -> None:
    if duration > _LONGEST_DURATION:
        raise ValueError(f"expected at most {values.duration_text(_LONGEST_DURATION)}")


def _positive(duration: float) -> None:
    if duration <= 0:
        raise ValueError('expected a duration above zero, such as "90s" or "7d"')
    _finite(duration)


def _cost_limit(amount: float) -> None:
    if not usage.nanos(amount):
        raise ValueError(f"expected more than 0 dollars, got {amount!r}. For no limit, leave the key out")


def _not_blank(text: str) -> None:
    if not text.strip():
        raise ValueError("expected some text, got none")


def _mesh_name(name: str) -> None:
    if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{_LONGEST_NAME}}}", name):
        raise ValueError(f"expected 1 to {_LONGEST_NAME} ASCII letters, digits, _ or -, got {name!r}")


def _typeable(text: str) -> None:
    # A pasted no-break space looks right, and would never match what people type.
    if re.search(r"[^\S ]|[\u200b\ufeff]", text):
        raise ValueError(f"expected only ordinary spaces, got {text!r}")


def _alias(alias: str) -> None:
    _typeable(alias)
    if not re.fullmatch(rf"[^\s@＠](?:[^\n@＠]{{0,{_LONGEST_NAME - 2}}}[^\s@＠])?", alias):
        raise ValueError(f"expected 1 to {_LONGEST_NAME} characters with no @ or outer spaces, got {alias!r}")


def _trigger(trigger: str) -> None:
    _typeable(trigger)
    if not 0 < len(trigger.strip()) <= _LONGEST_NAME:
        raise ValueError(f"expected 1 to {_LONGEST_NAME} characters, got {trigger!r}")


def _nats_url(url: str) -> None:
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        valid = parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise ValueError('expected a URL such as "nats://127.0.0.1:4222" (or tls://), or a list of them')


def _display_name(name: str) -> None:
    if len(name) > _LONGEST_NAME or name != " ".join(name.split()) or re.search(r"[\[\]@＠→\x00-\x1f]", name):
        raise ValueError(
            f"expected a name of at most {_LONGEST_NAME} characters, on one line, without [ ] @ →"
        )


def _picture(url: str) -> None:
    if url and not re.fullmatch(r"https?://[^\s@/]+/\S*", url):
        raise ValueError(f"expected the https:// URL of a picture, got {url!r:.80}")


def _chat(target: str) -> None:
    if not re.fullmatch(r"[^:\s]+:[^:](?:.*[^:])?", target):
        raise ValueError(f'expected channel:chat[:thread], such as "family:-1001234567890", got {target!r}')


def _timezone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        zones = {zone.casefold(): zone for zone in zoneinfo.available_timezones()}
        cities = {folded.rpartition("/")[2]: zone for folded, zone in sorted(zones.items())}
        close = difflib.get_close_matches(name.casefold(), [*zones, *cities], n=1, cutoff=0.8)
        hint = f". Did you mean {(cities | zones)[close[0]]!r}?" if close else ""
        raise ValueError(f'expected a time zone such as "Asia/Shanghai", got {name!r}{hint}') from None


_LIMIT = _between(1)
_DAILY: Mapping[str, Callable[[Any], object]] = {"daily_tokens": _LIMIT, "daily_cost": _cost_limit}
_RULES: Mapping[type, Mapping[str, Callable[[Any], object]]] = {
    MeshSettings: {
        "name": _mesh_name,
        "max_hops": _LIMIT,
        "max_turns": _LIMIT,
        "max_unprompted": _LIMIT,
        "max_tokens": _LIMIT,
        "max_cost": _cost_limit,
        "question_timeout": _positive,
        "max_backlog": _LIMIT,
        "max_storage": _LIMIT,
        "cooldown": _finite,
        "retention": _positive,
        "shutdown_grace": _finite,
    },
    NatsSettings: {"url": _nats_url, "listen": values.host_and_port, "replicas": _between(1, 5)},
    HttpSettings: {"listen": values.host_and_port, "token": _not_blank, "hosts": _not_blank},
    AgentOptions: {
        "aliases": _alias,
        "triggers": _trigger,
        "display_name": _display_name,
        "avatar": _picture,
        "may_post": _chat,
        "timeout": _positive,
        "idle_timeout": _positive,
        "concurrency": _LIMIT,
        "idle_reset": _positive,
        "question_timeout": _positive,
        **_DAILY,
    },
    Price: dict.fromkeys(("input", "output", "cached"), usage.dollars),
    ChannelOptions: {"max_per_minute": _LIMIT, "follow_up": _finite, **_DAILY},
    Schedule: {"cron": check_cron, "text": _not_blank, "timezone": _timezone, "to": _chat},
}


def check_value(cls: type, key: str, value: object) -> None:
    """Applies the key's rule, if it has one, to the value or to each item of a list."""
    if value is not None and (rule := _RULES.get(cls, {}).get(key)):
        for item in value if isinstance(value, tuple) else (value,):
            rule(item)
