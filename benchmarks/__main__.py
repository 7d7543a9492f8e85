"""The command: runs the chosen cases, and prints the report."""

import argparse
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import attrs

from benchmarks import machine, report
from benchmarks.cases import echo, hosts, nodes, profile, scale, start
from benchmarks.options import Options
from benchmarks.report import Outcome
from benchmarks.samples import note

CASES: dict[str, Callable[[Options], Outcome]] = {
    "echo": echo.run,
    "hermes": hosts.hermes,
    "openclaw": hosts.openclaw,
    "sessions": scale.sessions,
    "agents": scale.agents,
    "nodes": nodes.run,
    "start": start.run,
}
#: What scripts/bench installs for a case, besides the server.
_NEEDS = {"echo": "peers", "profile": "peers", "hermes": "hermes", "openclaw": "openclaw"}


def _at_least(least: float, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"expected {least} or more, got {text}")
        return value  # type: ignore[no-any-return]

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="See docs/benchmarks.md.")
    add, usual = parser.add_argument, Options()
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    add("--json", action="store_true", help="print JSON in place of Markdown")
    add("--server", type=Path, metavar="PATH", help="a nats-server (default: that of scripts/install-nats)")
    add("--sync-always", action="store_true", help="sync each write to disk, as the embedded server does")
    add("--rounds", type=_at_least(1, int), help="samples of each system (default: what suits the case)")
    add("--seconds", type=_at_least(0.05, float), help=f"the length of a sample (default: {usual.seconds})")
    add("--systems", type=lambda text: text.split(","), help=f"for echo, some of {','.join(echo.SYSTEMS)}")
    add("--commit", help=f"whose code the old-* systems run (default: {usual.commit})")
    add("--old-growth", action="store_true", help="for sessions, also read the memory of that commit")
    add("--sessions", type=_at_least(10, int), help=f"how many idle sessions (default: {usual.sessions})")
    add("--agents", type=_at_least(2, int), help=f"how many agents (default: {usual.agents})")
    add("--profile", choices=("agent", "caller"), help="record this process with py-spy, under the echo load")
    add("--needs", action="store_true", help=argparse.SUPPRESS)
    return parser


def _run(name: str, options: Options) -> Outcome:
    note(f"== {name}")
    began = time.monotonic()
    try:
        outcome = (CASES | {"profile": profile.run})[name](options)
    except Exception as error:
        # The other cases' figures are still worth having.
        traceback.print_exc()
        outcome = Outcome(notes=[f"Failed: {str(error).strip().rpartition(chr(10))[2]}"], failed=True)
    note(f"== {name}: {time.monotonic() - began:.0f} s")
    return outcome


def main() -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    given = {name: value for name in attrs.fields_dict(Options) if (value := getattr(arguments, name))}
    for kind, chosen, known in (
        ("case", arguments.cases, CASES),
        ("system", arguments.systems, echo.SYSTEMS),
    ):
        if unknown := [name for name in chosen or () if name not in known]:
            parser.error(f"there is no {kind} {unknown[0]!r}. Choose from {', '.join(known)}.")
    cases = [*arguments.cases, *(["profile"] if arguments.profile else [])] or list(CASES)
    if arguments.needs:
        print(*{_NEEDS[name] for name in cases if name in _NEEDS}, *([] if arguments.server else ["nats"]))
        return 0
    options = Options(**given)
    options = attrs.evolve(options, server=options.server.absolute())
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux.")
    if not (options.server.is_file() and os.access(options.server, os.X_OK)):
        parser.error(f"{options.server} is not a program. Run scripts/install-nats, or give --server.")

    # So that SIGTERM too ends the processes that were started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    versions, load, began = machine.versions(options.server), os.getloadavg()[0], time.monotonic()
    outcomes = {name: _run(name, options) for name in dict.fromkeys(cases)}
    for outcome in outcomes.values():
        versions |= outcome.versions
    found = {
        "hardware": machine.hardware(),
        "versions": versions,
        "options": attrs.asdict(options),
        "load": [load, os.getloadavg()[0]],
        "seconds": time.monotonic() - began,
        "cases": {name: attrs.asdict(outcome) for name, outcome in outcomes.items()},
    }
    print(json.dumps(found, indent=2, default=str) if arguments.json else report.markdown(found))
    return int(any(outcome.failed for outcome in outcomes.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
