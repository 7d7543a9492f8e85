"""``agentmesh doctor``"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import exits, options, output
from agentmesh.errors import ConfigError

if TYPE_CHECKING:
    from agentmesh.doctor import Report

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}

Timeout = Annotated[
    float,
    typer.Option(
        metavar="DURATION",
        parser=options.duration,
        show_default=False,
        help="How long each check may take. Default: 90s.",
    ),
]


async def doctor(
    file: options.ConfigArgument = None,
    only: options.Only = None,
    timeout: Timeout = 90.0,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> int:
    """Try NATS and every agent and channel, and give a cure for what is wrong.

    It calls no model, and may run beside `agentmesh up`.
    """
    from agentmesh.config import load_config
    from agentmesh.doctor import examine

    try:
        # A handler's module may print when it is imported.
        with redirect_stdout(sys.stderr):
            loaded = load_config(options.one_file(file, config), only=options.names(only))
    except ConfigError as error:
        if not as_json:
            raise
        output.say_json({"healthy": False, "problems": error.problems, "findings": []})
        return exits.Code.USAGE
    with _spinner() as show:
        reports = await examine(loaded, timeout=timeout, on_waiting=show)

    levels = [finding.level for report in reports for finding in report.findings]
    if as_json:
        findings = [
            {"subject": report.subject, "level": found.level, "message": found.message, "cure": found.cure}
            for report in reports
            for found in report.findings
        ]
        output.say_json({"healthy": "error" not in levels, "problems": [], "findings": findings})
    else:
        _show(reports)
        errors, warnings = (output.counted(levels.count(level), level) for level in ("error", "warning"))
        output.say("\nAll is well." if set(levels) == {"ok"} else f"\n{errors}, {warnings}.")
    return exits.Code.FAILED if "error" in levels else exits.Code.OK


@contextmanager
def _spinner() -> Iterator[Callable[[Sequence[str]], None]]:
    if not sys.stderr.isatty():
        yield lambda subjects: None
        return
    with output.console(stderr=True).status("") as status:
        yield lambda subjects: status.update(output.styled(f"Trying {', '.join(subjects)}"))


def _show(reports: Sequence[Report]) -> None:
    for report in reports:
        output.say((report.subject, "bold"))
        for finding in report.findings:
            level = (f"  {finding.level:9}", _STYLES[finding.level])
            output.say(level, output.one_line(finding.message, 2000))
            if finding.cure:
                output.say(("    cure:  ", "dim"), output.one_line(finding.cure, 2000))
