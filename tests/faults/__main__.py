"""Drives messages through three nodes while faults strike, and checks the record: docs/topics/faults.md."""

import argparse
import gc
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import anyio

from tests.faults.checker import RULES, check
from tests.faults.figures import describe
from tests.faults.plan import NODE_FAULTS
from tests.faults.record import Record
from tests.faults.suite import Options, run
from tests.servers import RECENT_SERVER

SHOWN_OF_EACH_RULE = 10


def number(least, most):
    def parse(text):
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}")
        return int(text)

    return parse


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    add = parser.add_argument
    add("--messages", type=number(1, 1_000_000), default=10_000, metavar="N", help="default: 10000")
    add("--sessions", type=number(1, 10_000), default=200, metavar="N", help="default: 200")
    add("--light", action="store_true", help="for a long run: 19 messages in 20 are echoes, not one in two")
    add("--seed", type=int, default=1, metavar="N", help="decides the messages and the faults; default: 1")
    add("--cluster", action="store_true", help="three servers in place of one")
    add(
        "--faults",
        nargs="*",
        choices=[*NODE_FAULTS, "restart", "leader", "wipe"],
        help="default: all but wipe, which deletes the store and must fail the check",
    )
    add("--rounds", type=number(1, 20), default=3, metavar="N", help="how often each fault comes; default: 3")
    add("--long-turn", type=number(0, 3000), default=0, metavar="SECONDS", help="in place of the faults")
    add("--backlog", type=number(0, 9000), default=0, metavar="N", help="messages behind the long turn")
    add("--sabotage", action="store_true", help="nodes swap messages, which must fail the check")
    add("--keep", type=Path, metavar="FOLDER", help="a new folder for the record and the logs")
    add("--check", type=Path, metavar="RECORD", help="only judge the record.jsonl of an earlier run")
    arguments = parser.parse_args()
    if arguments.faults is None:
        every = [*NODE_FAULTS, "restart", *["leader"] * arguments.cluster]
        arguments.faults = [] if arguments.long_turn else every
    for wrong, cure in (
        ("leader" in arguments.faults and not arguments.cluster, "the fault `leader` needs --cluster"),
        (arguments.backlog and not arguments.long_turn, "--backlog needs --long-turn"),
        (arguments.long_turn and arguments.faults, "faults would cut --long-turn off: leave one of them out"),
        (arguments.cluster and not RECENT_SERVER.exists(), "--cluster needs scripts/install-nats to be run"),
        (arguments.keep and arguments.keep.exists(), "--keep needs a folder that is not there yet"),
        (arguments.check and not arguments.check.is_file(), "--check needs a record.jsonl that exists"),
    ):
        if wrong:
            parser.error(cure)
    return vars(arguments)


def judge(lines):
    print(*describe(lines), sep="\n")
    violations = check(lines)
    for rule in RULES:
        for violation in [found for found in violations if found.rule == rule][:SHOWN_OF_EACH_RULE]:
            print(f"{rule}: {violation.detail}")
    counts = Counter(violation.rule for violation in violations)
    print("FAILED:" if violations else "Passed:", ", ".join(f"{rule} {counts[rule]}" for rule in RULES))
    return 1 if violations else 0


def main():
    # A long record is millions of objects, none of them garbage.
    gc.set_threshold(100_000)
    arguments = parse_arguments()
    keep, earlier = arguments.pop("keep"), arguments.pop("check")
    if earlier:
        return judge(Record(earlier).lines())
    folder = (keep or Path(tempfile.mkdtemp(prefix="agentmesh-faults-"))).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"The record and the logs are in {folder}", flush=True)
    # So that the nodes and servers end with us, also in a background job, which starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # A server that was killed reads its whole store again.
    patience = 90 + arguments["long_turn"] + arguments["messages"] // 4000
    options = Options(**arguments, patience=patience)
    status = judge(anyio.run(run, folder, options, partial(print, flush=True)))
    if status == 0 and not keep:
        shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
