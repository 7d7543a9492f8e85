"""Turns the figures that a connector reports into an amount."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

from agentmesh import usage
from agentmesh.errors import UsageError
from agentmesh.settings import Price
from agentmesh.turn import Figures
from agentmesh.usage import Spent

T = TypeVar("T")

_TOKENS_IN_A_PRICE = 10**6


def priced(figures: Figures, price: Price | None) -> Spent:
    """By the agent's own ``price``, else by the host's figure, else by the table. Refuses a wrong figure."""
    given, output, cached, written = (
        _checked(figures, name, usage.token_count)
        for name in ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
    )
    cost = _checked(figures, "cost", usage.dollars)
    if not isinstance(figures.model, str | None):
        raise UsageError(f"spend: model: expected text, got {type(figures.model).__name__}.")
    if given is not None and (cached or 0) + (written or 0) > given:
        raise UsageError("spend: input_tokens must include the cache's tokens, and is fewer than those.")
    if given is not None or output is not None:
        if price:
            cost = _by_price(price, given or 0, output or 0, cached or 0)
        elif cost is None and figures.model:
            cost = by_table(figures.model, given or 0, output or 0, cached or 0, written or 0)
    nanos = None if cost is None else round(cost * usage.NANOS_PER_DOLLAR)
    return Spent(input=given, output=output, cached=cached, nanos=nanos)


def by_table(model: str, given: int, output: int, cached: int = 0, written: int = 0) -> Decimal | None:
    """None for a model that the table doesn't know. It is the installed table: nothing is fetched."""
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(given, cached + written),
        output_tokens=output,
        cache_read_tokens=cached,
        cache_write_tokens=written,
    )
    try:
        # Routers and hosts put the maker before the name, as in "anthropic/claude-sonnet-4-5".
        return genai_prices.calc_price(tokens, model_ref=model.rpartition("/")[2]).total_price
    except LookupError:
        return None


def _by_price(price: Price, given: int, output: int, cached: int) -> Decimal:
    for_cached = price.input if price.cached is None else price.cached
    parts = ((max(0, given - cached), price.input), (cached, for_cached), (output, price.output))
    return sum((count * usage.dollars(rate) for count, rate in parts), Decimal()) / _TOKENS_IN_A_PRICE


def _checked(figures: Figures, name: str, convert: Callable[[object], T]) -> T | None:
    value = getattr(figures, name)
    try:
        return None if value is None else convert(value)
    except ValueError as error:
        raise UsageError(f"spend: {name}: {error}.") from None
