"""Tokens and money: what was spent, and what may be. Money is counted in whole billionths of a dollar."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal

import attrs

NANOS_PER_DOLLAR = 10**9
# Far above any real figure, and low enough that sums stay within 64 bits.
_MOST_TOKENS = 10**12
_MOST_DOLLARS = 10**6


def token_count(value: object) -> int:
    """Raises ``ValueError`` unless this can be a number of tokens."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MOST_TOKENS:
        raise ValueError(f"expected a whole number from 0 to {_MOST_TOKENS:,}, got {value!r:.80}")
    if value % 1:
        raise ValueError(f"expected a whole number, got {value!r}")
    return int(value)


def dollars(value: object) -> Decimal:
    """Raises ``ValueError`` unless this can be an amount of money."""
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if not (is_number and (amount := Decimal(str(value))).is_finite() and 0 <= amount <= _MOST_DOLLARS):
        raise ValueError(f"expected a number of dollars from 0 to {_MOST_DOLLARS:,}, got {value!r:.80}")
    return amount


def nanos(amount: object) -> int:
    return round(dollars(amount) * NANOS_PER_DOLLAR)


def dollars_text(amount: int) -> str:
    """Of billionths: at least two decimals, and as many more as it takes."""
    whole, part = divmod(amount, NANOS_PER_DOLLAR)
    return f"{whole}.{f'{part:09}'.rstrip('0'):0<2}"


def cost_text(cost: float) -> str:
    """Rounded for reading, but never to nothing."""
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.{4 if cost < 1 else 2}f}"


@attrs.frozen(kw_only=True)
class Usage:
    """What some turns used. A figure that no turn gave is None."""

    #: With those that were cached.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    #: In US dollars.
    cost: float | None = None
    #: How many of the turns have no cost, or only a part of it, in these figures.
    unknown_turns: int = 0

    def __str__(self) -> str:
        counts = (("in", self.input_tokens), ("out", self.output_tokens), ("cached", self.cached_tokens))
        tokens = ", ".join(f"{count:,} {name}" for name, count in counts if count is not None)
        parts = [f"tokens {tokens or 'unknown'}"]
        parts.append("cost unknown" if self.cost is None else f"cost {cost_text(self.cost)}")
        if self.cost is not None and self.unknown_turns:
            parts.append(f"{self.unknown_turns} turn{'s' * (self.unknown_turns > 1)} of unknown cost")
        return "; ".join(parts)


@attrs.frozen(kw_only=True)
class UsageRow(Usage):
    """The usage of one agent, peer, day or model."""

    key: str


@attrs.frozen(kw_only=True)
class Spent:
    """Usage as it is stored and summed."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    nanos: int | None = None
    #: How many turns have their whole cost in it.
    priced_turns: int = 0

    def __add__(self, other: Spent) -> Spent:
        return Spent(
            input=_sum(self.input, other.input),
            output=_sum(self.output, other.output),
            cached=_sum(self.cached, other.cached),
            nanos=_sum(self.nanos, other.nanos),
            priced_turns=self.priced_turns + other.priced_turns,
        )

    @classmethod
    def total(cls, parts: Iterable[Spent]) -> Spent:
        """Column by column, which is far cheaper than a ``+`` for each."""
        spent = [part for part in parts if part is not NOTHING]
        figures: dict[str, int] = {}
        for name in attrs.fields_dict(cls):
            if known := [figure for part in spent if (figure := getattr(part, name)) is not None]:
                figures[name] = sum(known)
        return cls(**figures)

    @property
    def tokens(self) -> int:
        return (self.input or 0) + (self.output or 0)

    def usage(self, turns: int) -> Usage:
        return Usage(
            input_tokens=self.input,
            output_tokens=self.output,
            cached_tokens=self.cached,
            cost=None if self.nanos is None else self.nanos / NANOS_PER_DOLLAR,
            unknown_turns=max(0, turns - self.priced_turns),
        )


NOTHING = Spent()


@attrs.frozen
class Budget:
    """The most that may be spent. None is no limit."""

    tokens: int | None = None
    nanos: int | None = None

    @classmethod
    def of(cls, tokens: int | None, cost: float | Decimal | None) -> Budget:
        return cls(tokens, None if cost is None else nanos(cost))

    def __bool__(self) -> bool:
        return self.tokens is not None or self.nanos is not None

    def __and__(self, other: Budget) -> Budget:
        """The tighter of the two, in each figure."""
        return Budget(_least(self.tokens, other.tokens), _least(self.nanos, other.nanos))

    def reached(self, spent: Spent, percent: int = 100) -> tuple[str, str] | None:
        """Which of "tokens" and "cost" has come to this part of its limit, and that limit as written."""
        if self.tokens is not None and spent.tokens * 100 >= self.tokens * percent:
            return "tokens", str(self.tokens)
        if self.nanos is not None and (spent.nanos or 0) * 100 >= self.nanos * percent:
            return "cost", dollars_text(self.nanos)
        return None


UNLIMITED = Budget()


def _sum(one: int | None, other: int | None) -> int | None:
    return other if one is None else one + (other or 0)


def _least(one: int | None, other: int | None) -> int | None:
    return min((limit for limit in (one, other) if limit is not None), default=None)
