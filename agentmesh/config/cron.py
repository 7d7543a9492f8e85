"""The ``cron`` of a schedule: five fields, or a name such as ``@daily``."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def moments(expression: str, after: datetime) -> Iterator[datetime]:
    """The times that the expression names, in the zone of ``after``. Raises ``ValueError``."""
    from cronsim import CronSim, CronSimError

    name = expression.strip().lower()
    if name.startswith("@") and name not in _NAMED:
        raise ValueError(f"the names are {', '.join(_NAMED)}")
    try:
        return CronSim(_NAMED.get(name, expression), after)
    except CronSimError as error:
        raise ValueError(str(error).lower()) from None


def check_cron(expression: str) -> None:
    try:
        next(moments(expression, datetime.now(UTC)))
    except (StopIteration, ValueError) as error:
        cause = str(error) or "it never comes"
        raise ValueError(
            f'expected a cron expression such as "0 9 * * 1-5", got {expression!r} ({cause})'
        ) from None
