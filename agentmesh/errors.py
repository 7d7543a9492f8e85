"""The errors that agentmesh raises, and the reason codes that they and the events carry."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from enum import StrEnum


class Reason(StrEnum):
    """Why a chain was stopped, a turn failed or a message was dropped."""

    MAX_HOPS = "max_hops"
    MAX_TURNS = "max_turns"
    MAX_UNPROMPTED = "max_unprompted"
    MAX_TOKENS = "max_tokens"
    MAX_COST = "max_cost"
    DAILY_BUDGET = "daily_budget"
    DEADLOCK = "deadlock"
    CANCELLED = "cancelled"

    AGENT_ERROR = "agent_error"
    TURN_TIMEOUT = "turn_timeout"
    BUSY = "busy"
    CUT_OFF = "cut_off"
    EXPIRED = "expired"
    TOO_LARGE = "too_large"
    BACKLOG_FULL = "backlog_full"
    STORAGE_FULL = "storage_full"
    DAMAGED = "damaged"
    BAD_OUTPUT = "bad_output"

    AGENT_DOWN = "agent_down"
    UNANSWERED = "unanswered"
    NOT_ALLOWED = "not_allowed"
    UNKNOWN_AGENT = "unknown_agent"
    NOT_ADDRESSED = "not_addressed"
    OWN_MESSAGE = "own_message"
    NOT_HANDED_OVER = "not_handed_over"
    FILE_LEFT_OUT = "file_left_out"
    FALLBACK = "fallback"
    DUPLICATE = "duplicate"
    ABANDONED = "abandoned"
    RATE_LIMITED = "rate_limited"
    UNDECODABLE = "undecodable"
    NEWER_FORMAT = "newer_format"
    UNDELIVERABLE = "undeliverable"

    QUESTION = "question"
    NO_ANSWER = "no_answer"
    QUEUED = "queued"
    STEERED = "steered"
    SESSION_RESET = "session_reset"
    BUDGET_WARNING = "budget_warning"


#: The limits from which a person can have a chain go on.
ALLOWANCES = frozenset(
    {Reason.MAX_HOPS, Reason.MAX_TURNS, Reason.MAX_TOKENS, Reason.MAX_COST, Reason.DAILY_BUDGET}
)
#: The reasons that give a chain the status ``stopped``.
LIMITS = ALLOWANCES | {Reason.MAX_UNPROMPTED, Reason.DEADLOCK, Reason.CANCELLED}


class MeshError(Exception):
    """The base of every error here. Its text names the cause and, where there is one, the cure."""

    reason: str = Reason.AGENT_ERROR

    def __init__(self, message: str, *, reason: str | None = None) -> None:
        super().__init__(message)
        if reason is not None:
            self.reason = reason


class UsageError(MeshError, ValueError):
    """The caller asked for something that makes no sense."""


class ConfigError(UsageError):
    """The configuration is wrong. ``problems`` holds every mistake that was found."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class UnknownAgent(UsageError):
    """No agent in the mesh has this name."""

    reason = Reason.UNKNOWN_AGENT


class BusError(MeshError):
    """NATS can't be started, reached or used."""


class NotRunning(BusError):
    """There is no mesh to talk to."""


class Refused(MeshError):
    """A limit, a bound or a permission kept a message out. ``reason`` says which."""


class AgentError(MeshError):
    """A turn failed. It is not retried; the origin gets this text in a notice."""


class ConnectorError(MeshError):
    """Something that trying again won't heal, such as a wrong token or a deleted chat."""


class Unavailable(MeshError):
    """The other side is away and nothing was started. The message waits and is offered again.

    ``retry_after`` is the number of seconds that the other side asked for, if it said "try later".
    """

    reason = Reason.AGENT_DOWN

    def __init__(self, message: str, *, reason: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, reason=reason)
        self.retry_after = retry_after


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that suggests the closest valid name and lists the others."""
    names = sorted(valid)
    if not names:
        return "There are none."
    close = difflib.get_close_matches(name.casefold(), names, n=1)
    listing = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Valid: {listing}."


def describe(error: BaseException) -> str:
    """What went wrong, for a person. Task groups wrap errors, so this unwraps them."""
    error = innermost(error)
    if isinstance(error, MeshError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def innermost(error: BaseException) -> BaseException:
    """The first real error inside any nesting of exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
