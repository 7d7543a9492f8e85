"""Turns the way a command ended into its exit code."""

from __future__ import annotations

import functools
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

import typer

from agentmesh.cli import output
from agentmesh.errors import LIMITS, ConfigError, MeshError, Reason, UsageError, describe, innermost


class Code(IntEnum):
    """The command's exit codes."""

    OK = 0
    NO_TRIGGER = 1
    USAGE = 2
    STOPPED = 3
    FAILED = 4
    TIMEOUT = 5


OF_STATUS = {
    "completed": Code.OK,
    "silent": Code.OK,
    "stopped": Code.STOPPED,
    "failed": Code.FAILED,
    "timeout": Code.TIMEOUT,
}

#: A function, plain or async, that returns its exit code or None. It reports a failure by raising MeshError.
Command = Callable[..., Awaitable[int | None] | int | None]


class _Finished(BaseException):
    """Carries an exit code past Typer, whose own exit code 1 must not be taken for ours."""

    def __init__(self, code: int) -> None:
        self.code = code


def finishing(command: Command) -> Callable[..., None]:
    """The command as Typer needs it. An async one is cancelled by Ctrl-C and SIGTERM."""

    @functools.wraps(command)
    def finish(**arguments: Any) -> None:
        try:
            outcome = command(**arguments)
            if isinstance(outcome, Awaitable):
                from agentmesh.cli import interrupts

                outcome = interrupts.run(outcome)
        except typer.Abort:
            raise KeyboardInterrupt from None
        except (EOFError, BrokenPipeError) as error:
            outcome = _report(error)
        if outcome:
            raise _Finished(outcome)

    return finish


def code_of(application: Callable[[], object]) -> int:
    output.replace_closed_streams()
    try:
        application()
    except _Finished as finished:
        return int(finished.code)
    except SystemExit as ended:
        return Code.FAILED if ended.code == 1 or isinstance(ended.code, str) else int(ended.code or 0)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BaseException as error:
        return _report(error)
    return Code.OK


def of_error(error: BaseException) -> Code:
    error = innermost(error)
    if not isinstance(error, MeshError):
        return Code.FAILED
    if isinstance(error, UsageError) or error.reason in (Reason.NOT_ALLOWED, Reason.TOO_LARGE):
        return Code.USAGE
    return Code.STOPPED if error.reason in LIMITS else Code.FAILED


def _report(error: BaseException) -> Code:
    import traceback

    from agentmesh.redaction import redact

    cause = innermost(error)
    # The terminal may be gone, and that must not change the exit code.
    with suppress(OSError):
        if not isinstance(cause, MeshError | OSError):
            output.note(redact("".join(traceback.format_exception(error)).rstrip()))
            output.note(
                "This is a bug in agentmesh or in a connector. Please report it with the lines above."
            )
        for problem in cause.problems if isinstance(cause, ConfigError) else [describe(cause)]:
            output.note(("error: ", "bold red"), redact(problem))
    return of_error(cause)
