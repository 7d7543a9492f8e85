"""What the cases found, and its Markdown."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

Row = dict[str, Any]


@attrs.define
class Outcome:
    """What a case found."""

    #: By what they measure. None for one whose peer did not run.
    figures: dict[str, float | None] = attrs.Factory(dict)
    #: By title.
    tables: dict[str, list[Row]] = attrs.Factory(dict)
    notes: list[str] = attrs.Factory(list)
    versions: dict[str, str] = attrs.Factory(dict)
    failed: bool = False


def markdown(report: Mapping[str, Any]) -> str:
    before, after = report["load"]
    sync = "`sync_interval: always`" if report["options"]["sync_always"] else "the default `sync_interval`"
    parts = [
        "# Benchmarks",
        f"- Hardware: {report['hardware']}\n"
        f"- Versions: {', '.join(f'{name} {version}' for name, version in report['versions'].items())}\n"
        f"- Server: file storage, {sync}\n"
        f"- Load average: {before:.2f} before, {after:.2f} after. The run took {report['seconds']:.0f} s.",
    ]
    figures = [figure for case in report["cases"].values() for figure in case["figures"].items()]
    if measured := [{"measure": name, "measured": value} for name, value in figures if value is not None]:
        parts.append(_table(measured))
    for name, case in report["cases"].items():
        parts += [f"## {name}", *case["notes"]]
        for title, rows in case["tables"].items():
            parts += [f"{title}:", _table(rows)] if rows else []
    return "\n\n".join(parts)


def _table(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(name)) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    """Numbers get three digits, or all of their whole part."""
    if isinstance(value, float) and value:
        return f"{value:,.{min(3, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"
    if isinstance(value, int | float):
        return f"{value:,.0f}"
    return str(value or "–")
