"""The options and arguments that several commands share."""

from __future__ import annotations

import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from agentmesh import values
from agentmesh.cli import reach
from agentmesh.errors import UsageError

DEFAULT_TIMEOUT = 3600.0


def duration(text: str) -> float:
    try:
        seconds = values.seconds(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if seconds <= 0:
        raise typer.BadParameter("expected a duration above zero")
    return seconds


def moment(text: str) -> float:
    """The Unix time of a local date or time, as the commands print them, or of so long ago."""
    try:
        # A bare number is seconds, though 20260302 could be a date.
        is_date = "-" in text
        then = datetime.fromisoformat(text.strip()).timestamp() if is_date else time.time() - duration(text)
    except (ValueError, typer.BadParameter):
        raise typer.BadParameter(
            f'expected a duration such as 30m or 7d, or 2026-03-02, or "2026-03-02 09:15"; got {text!r}'
        ) from None
    if then > time.time():
        raise typer.BadParameter(f"{text!r} is in the future")
    return max(then, 1.0)


_FILE_HELP = "The mesh.toml. Default: $AGENTMESH_CONFIG, or ./mesh.toml."

ConfigPath = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help=_FILE_HELP)]
ConfigArgument = Annotated[Path | None, typer.Argument(metavar="FILE", help=_FILE_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME,…", help="Just these agents and channels, and just their variables."),
]
Text = Annotated[
    str, typer.Argument(metavar="TEXT", help="The message, or - to read it from standard input.")
]
Timeout = Annotated[
    float,
    typer.Option(
        metavar="DURATION",
        parser=duration,
        show_default=False,
        help="Give up and stop the chain after so long: 90, 90s, 30m. Default: 1h.",
    ),
]
Since = Annotated[
    float | None,
    typer.Option(metavar="WHEN", parser=moment, help="Begin so far back, or at that date: 7d, 2026-03-02."),
]
Peer = Annotated[str, typer.Option(metavar="ID", help="Who speaks. Each peer has sessions of its own.")]
Channel = Annotated[str, typer.Option(metavar="TYPE", help="The origin's channel type.")]
Account = Annotated[str, typer.Option(metavar="NAME", help="The origin's account.")]
Group = Annotated[str | None, typer.Option(metavar="ID", help="The origin's group.")]
Thread = Annotated[str | None, typer.Option(metavar="ID", help="The origin's thread.")]


def _limit(what: str) -> Any:
    return typer.Option(metavar="N", help=f"Lower this chain's limit on {what}.")


MaxHops = Annotated[int | None, _limit("hops")]
MaxTurns = Annotated[int | None, _limit("turns")]
MaxTokens = Annotated[int | None, _limit("tokens, in and out together")]
MaxCost = Annotated[float | None, _limit("US dollars")]


def limits(hops: int | None, turns: int | None, tokens: int | None, cost: float | None) -> dict[str, Any]:
    """The keywords for ``ask`` and ``send``, checked as the same keys of mesh.toml are."""
    named = {"max_hops": hops, "max_turns": turns, "max_tokens": tokens, "max_cost": cost}
    given = {key: value for key, value in named.items() if value is not None}
    for key, value in given.items():
        from agentmesh.config.rules import check_value
        from agentmesh.settings import MeshSettings

        flag = f"--{key.replace('_', '-')}"
        if reach.is_agent():
            raise UsageError(f"{flag}: an agent's call is under its chain's limits, and can't set its own.")
        try:
            check_value(MeshSettings, key, value)
        except ValueError as error:
            raise UsageError(f"{flag}: {str(error).partition('. For no limit')[0]}.") from None
    return given


def one_file(argument: Path | None, option: Path | None) -> Path | None:
    if argument and option and argument != option:
        raise UsageError(f"Both {argument} and -c {option} were given. Name one file.")
    return argument or option


def has_subcommand(context: typer.Context) -> bool:
    """For a command that is also a group. Its subcommands would never see its options."""
    if context.invoked_subcommand and any(context.params.values()):
        raise UsageError(f"Put the options after `{context.info_name} {context.invoked_subcommand}`.")
    return context.invoked_subcommand is not None


def names(only: list[str] | None) -> list[str] | None:
    """``--only a,b --only c``"""
    if not only:
        return None
    if found := [name.strip() for listed in only for name in listed.split(",") if name.strip()]:
        return found
    raise UsageError("--only names nothing. Give it agents and channels, as in --only claw,family.")


def text_of(argument: str) -> str:
    """Blocks, so call it before the event loop starts."""
    if argument != "-":
        return argument
    from agentmesh.envelope import MAX_TEXT_BYTES

    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"The text is longer than {MAX_TEXT_BYTES // 2**20} MiB. Send it as a file.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"Standard input is not UTF-8 text (at byte {error.start}). Convert it, or send it as a file."
        ) from None
