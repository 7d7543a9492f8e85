"""Injects each fault at each write of each scenario. Exits with 1 if one ends otherwise than undisturbed."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from agentmesh.chains.engine import Engine
from tests.faults.record import select
from tests.faults.writes import world
from tests.faults.writes.cases import Case, outcome, problems, run, warm_up, writes
from tests.faults.writes.scenarios import SCENARIOS
from tests.faults.writes.tripwire import KILLS

# A case mostly waits, for a term to pass or for the janitor.
AT_ONCE = 16
DRY_RUNS = 3
TRIES = 4


def rehearse(name, runs):
    """The undisturbed outcome, and the writes that all runs had. A few depend on who wins a race."""
    for lines in runs:
        assert not select(lines, "crashed"), f"{name}: {select(lines, 'crashed')[0].why}"
        assert not (found := problems(lines, outcome(runs[0]))), f"{name}: {found}"
    expected = outcome(runs[0])
    ends = [(result["status"], result["text"]) for result in expected["results"]]
    assert ends[:-1] == SCENARIOS[name].ends and ends[-1][0] == "completed", f"{name}: {ends}"
    return expected, [write for write in writes(runs[0]) if all(write in writes(lines) for lines in runs)]


def attempt(url, expected, case):
    """Whether the fault was sprung, and what was wrong."""
    for _ in range(1 if case.write.timed else TRIES):
        lines = run(case, url)
        faults, found = select(lines, "fault"), problems(lines, expected[case.scenario])
        if faults or found:
            break
    places = [f"{line.what} in {' > '.join(line.where)}" for line in faults + select(lines, "outage")]
    return bool(faults), "\n".join([f"FAILED {case}", *places, *found, ""]) if found else ""


async def recover_nothing(*arguments, **keywords):
    pass


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="$NATS_URL names the server.")
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="only the cases with this in their name")
    parser.add_argument("--sabotage", action="store_true", help="switch Engine.recover off")
    options, url = parser.parse_args(), os.environ["NATS_URL"]
    world.hurry()
    if options.sabotage:
        Engine.recover = recover_nothing
    warm_up(url)
    expected, cases, failed, sprung = {}, [], 0, []
    with ProcessPoolExecutor(AT_ONCE, get_context("fork")) as pool:
        dry = {
            name: pool.map(partial(run, url=url), [Case(name, options.seed)] * DRY_RUNS)
            for name in options.scenarios
        }
        for name, runs in dry.items():
            expected[name], found = rehearse(name, list(runs))
            print(f"{name}: {len(found)} writes", flush=True)
            # Seeds that follow each other give a scenario the two sorts in turn.
            kill = KILLS[(options.seed + list(SCENARIOS).index(name)) % 2]
            cases += [Case(name, options.seed, w, fault) for w in found for fault in (*w.errors, kill)]
        cases = [case for case in cases if options.only in str(case)]
        verdicts = pool.map(partial(attempt, url, expected), cases)
        for case, (was_sprung, failure) in zip(cases, verdicts, strict=True):
            sprung += [case] * was_sprung
            failed += bool(failure)
            print(".", end="", flush=True)
            if failure or not (was_sprung or case.write.timed):
                print(f"\n{failure or f'not reached: {case}'}", flush=True)
    reached = {(case.scenario, case.write) for case in sprung}
    print(f"\n{len(reached)} writes, {len(sprung)} of {len(cases)} faults sprung, {failed} failed")
    return bool(failed)


sys.exit(main())
