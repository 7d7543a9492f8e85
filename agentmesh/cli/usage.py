"""``agentmesh usage``"""

from __future__ import annotations

import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import options, output, reach

if TYPE_CHECKING:
    from agentmesh.spending.tally import Tally


class By(StrEnum):
    """What the rows are."""

    AGENT = "agent"
    PEER = "peer"
    DAY = "day"
    MODEL = "model"


async def usage(
    by: Annotated[By, typer.Option(help="What the rows are.")] = By.AGENT,
    since: options.Since = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Show the tokens that turns have used, and their cost."""
    from agentmesh.spending.reports import reports

    async with reach.stored_mesh(config) as client:
        [report] = await reports(client.services.ledger, [by.value], since)
    if report.since and report.since != since:
        day = time.strftime("%Y-%m-%d", time.gmtime(report.since))
        output.note((f"Counted from the start of {day}, UTC: that far back, totals are by the day.", "dim"))
    if as_json:
        output.say_json(report.rows)
    elif not report.tallies:
        output.say("No turn has ended in that time." if since else "No turn has ended yet.")
    else:
        rows = [[key, *_cells(tally)] for key, tally in report.tallies]
        # A turn counts for each of its models, so their turns can't be summed.
        if len(rows) > 1 and by is not By.MODEL:
            rows.append([("total", "bold"), *_cells(report.total)])
        headings = (by.upper(), "TURNS", "INPUT", "OUTPUT", "CACHED", "COST", "TURNS OF UNKNOWN COST")
        output.table(headings, rows)


def _cells(tally: Tally) -> list[output.Part]:
    from agentmesh.usage import cost_text

    usage = tally.usage
    counts = (tally.turns, usage.input_tokens, usage.output_tokens, usage.cached_tokens)
    cells = [None if count is None else f"{count:,}" for count in counts]
    cells += [None if usage.cost is None else cost_text(usage.cost), f"{usage.unknown_turns:,}"]
    return [("unknown", "dim") if cell is None else cell for cell in cells]
