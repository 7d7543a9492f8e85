"""The goals, and the report that sets what was measured beside them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

Row = dict[str, Any]


@attrs.define
class Outcome:
    """What a case found."""

    #: By the key of their goal. None for one whose peer did not run.
    figures: dict[str, float | None] = attrs.Factory(dict)
    #: By title.
    tables: dict[str, list[Row]] = attrs.Factory(dict)
    notes: list[str] = attrs.Factory(list)
    versions: dict[str, str] = attrs.Factory(dict)
    failed: bool = False


@attrs.frozen
class Goal:
    key: str
    case: str
    measure: str
    #: None where there is only an aim.
    reach: float | None
    aim: float
    at_most: bool = False
    unit: str = "x"

    def verdict(self, figure: float | None) -> str:
        if figure is None:
            return "not run"
        for name, bound in (("aim", self.aim), ("goal", self.reach)):
            if bound is not None and (figure <= bound if self.at_most else figure >= bound):
                return name
        return "neither"


GOALS = (
    Goal("rate/jetstream", "echo", "echo rate at 64 lanes, against bare JetStream", 0.2, 0.8),
    Goal("rate/synadia", "echo", "the same, against Synadia's agent SDK", None, 1),
    Goal("rate/a2a", "echo", "the same, against `a2a-sdk`", 3, 15),
    Goal("latency", "echo", "echo median latency at 1 lane, against bare JetStream", 5, 1.5, True),
    Goal("hermes", "hermes", "a warm Hermes turn, against the same call made directly", 1.1, 1.02, True),
    Goal(
        "openclaw", "openclaw", "a warm OpenClaw turn, against the same call made directly", 1.1, 1.02, True
    ),
    Goal(
        "hermes/chat", "hermes", "speed of a warm `hermes-acp` turn, against starting `hermes chat`", 10, 25
    ),
    Goal("sessions", "sessions", "rate with {sessions:,} idle sessions, against 100 sessions", 0.8, 1),
    Goal("agents/idle", "agents", "rate with {agents:,} agents of which one is asked, against one", 0.8, 1),
    Goal("agents", "agents", "rate with {agents:,} agents asked in turn, against one", 0.8, 1),
    Goal("memory", "sessions", "resident memory of `up` with Python agents", 120, 60, True, " MB"),
    Goal("growth", "sessions", "its growth from turn {tenth:,} to turn {sessions:,}", 10, 0, True, "%"),
    Goal("import", "start", "`import agentmesh`, against `import nats`", 3, 1.5, True),
    Goal("import/Mesh", "start", "`from agentmesh import Mesh`, against `import nats`", 3, 1.5, True),
    Goal("help", "start", "`agentmesh --help`, against `import nats`", 3, 1.5, True),
)


def goal_rows(outcomes: Mapping[str, Outcome], *, sessions: int, agents: int) -> list[Row]:
    rows = []
    for goal in GOALS:
        if goal.case in outcomes:
            figure = outcomes[goal.case].figures.get(goal.key)
            measure = goal.measure.format(sessions=sessions, tenth=sessions // 10, agents=agents)
            verdict = "failed" if outcomes[goal.case].failed else goal.verdict(figure)
            rows.append(attrs.asdict(goal) | {"measure": measure, "measured": figure, "meets": verdict})
    return rows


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
    if report["goals"]:
        parts.append(_table([_goal_cells(goal) for goal in report["goals"]]))
    for name, case in report["cases"].items():
        parts += [f"## {name}", *case["notes"]]
        for title, rows in case["tables"].items():
            parts += [f"{title}:", _table(rows)]
    return "\n\n".join(parts)


def _goal_cells(goal: Row) -> Row:
    def bound(value: float | None) -> str | None:
        return None if value is None else f"{'≤' if goal['at_most'] else '≥'} {value:g}{goal['unit']}"

    measured = None if goal["measured"] is None else _cell(goal["measured"]) + goal["unit"]
    cells = {"measure": goal["measure"], "measured": measured, "goal": bound(goal["reach"])}
    return cells | {"aim": bound(goal["aim"]), "meets": goal["meets"]}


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
