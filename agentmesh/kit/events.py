"""Guards against a platform's event that is not what it should be."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["is_credible", "skipping"]

# A machine's clock may be set to the wrong time zone.
_MAX_SKEW_SECONDS = 86_400


def is_credible(seconds: float) -> bool:
    """Whether an event's Unix time may be stored. A place in the future would end all catching up."""
    return 0 <= seconds < time.time() + _MAX_SKEW_SECONDS


@contextmanager
def skipping(log: logging.Logger, what: str = "an event") -> Iterator[None]:
    """Keeps an event of an unexpected shape from blocking those after it."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        log.warning("Skipped %s, which is malformed (%s).", what, type(error).__name__)
