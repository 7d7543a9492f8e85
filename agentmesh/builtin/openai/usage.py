"""Reads what a request used from the ``usage`` of its response. No I/O."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

_TICKS_IN_A_DOLLAR = 10**10


def figures(usage: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for ``turn.spend``, less those that are unknown. Raises ``ValueError`` for nonsense."""
    count, money = partial(_count, usage), partial(_number, usage)
    given, written = count("prompt_tokens", "input_tokens"), count("completion_tokens", "output_tokens")
    if given and (total := count("total_tokens") or 0) > given + (written or 0):
        # Gemini and xAI bill their thinking as output, but count it only in the total.
        written = total - given
    found: dict[str, Any] = {
        "input_tokens": given,
        "output_tokens": written,
        "cached_tokens": count(
            "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens", "cached_tokens"
        ),
        "cache_write_tokens": count(
            "prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens"
        ),
    }
    if (cache := (found["cached_tokens"] or 0) + (found["cache_write_tokens"] or 0)) > (given or 0):
        # This server counts the cache beside the input.
        found["input_tokens"] = None if given is None else given + cache
    if not any(found.values()):
        # No request is free of tokens: a server that doesn't count has filled in zeros.
        found = {}
    cost = money("cost", "cost.total_cost", "estimated_cost")
    if cost is None and (ticks := money("cost_in_usd_ticks")) is not None:
        cost = ticks / _TICKS_IN_A_DOLLAR
    if cost is not None and usage.get("is_byok") is True:
        # With the user's own key, OpenRouter's cost is only its fee.
        upstream = money("cost_details.upstream_inference_cost")
        cost = None if upstream is None else cost + upstream
    return {name: value for name, value in (found | {"cost": cost}).items() if value is not None}


def _count(usage: Mapping[str, Any], *paths: str) -> int | None:
    return None if (value := _number(usage, *paths)) is None else int(value)


def _number(usage: Mapping[str, Any], *paths: str) -> Decimal | None:
    for path in paths:
        value: Any = usage
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) in (int, float) and 0 <= value < math.inf:
            return Decimal(str(value))
        if value is not None and not isinstance(value, dict):
            raise ValueError(f"{path} is {value!r:.40}")
    return None
