"""What a record measures. None of it decides whether a run passes."""

from itertools import pairwise
from statistics import mean

from tests.faults.checker import History, grouped
from tests.faults.plan import BUSY
from tests.faults.record import select


def describe(lines):
    history = History(lines)
    began, offered, shown = history.began, select(lines, "offered"), select(lines, "shown")
    loads = [line.average for line in select(lines, "load")]
    yield (
        f"{began.servers} x nats-server {began.version}, {lines[-1].time - began.time:.0f} s, "
        f"load average {mean(loads):.1f} (at most {max(loads):.1f})"
    )
    yield (
        f"{len(offered)} messages in {len(grouped(offered, 'peer'))} sessions: "
        f"{len(select(lines, 'result'))} ended, {len(select(lines, 'refused'))} refused with an error"
    )
    yield f"{len(history.turns)} turns, {len(history.starts) - len(history.turns)} reruns"
    yield f"{len(shown)} deliveries to chats, {len(shown) - len(grouped(shown, 'id'))} of them repeats"
    yield f"Time to a result: {_spread(_waits(history, lines))}"
    for index, (fault, healed) in enumerate(history.faults):
        until = history.faults[index + 1][0] if index + 1 < len(history.faults) else lines[-1]
        effects = ", ".join(_effects(history, fault, healed, lines[fault.at : until.at]))
        yield f"{fault.kind} {fault.node or 'server'} for {healed.time - fault.time:.1f} s: {effects}"
    if busy := select(history.starts, peer=BUSY):
        yield from _beside_the_long_turn(history, busy)


def _effects(history, fault, healed, lines):
    starts = select(lines, "start")
    reruns = [start for start in starts if history.turns[start.turn,][0] is not start]
    yield f"{len(reruns)} reruns"
    if fault.node is None:
        times = [
            fault.time,
            *(start.time for start in starts if start.time < healed.time + history.began.term),
        ]
        yield f"no turn began for {max((b - a for a, b in pairwise(times)), default=0):.1f} s"
        return
    # Only what ran when the fault came: a silent node is still handed new messages for a while.
    taken = [s for s in reruns if s.node != fault.node and history.turns[s.turn,][0].at < fault.at]
    if taken:
        yield f"its turns taken over within {taken[-1].time - fault.time:.1f} s"
    if fault.channel and (listening := select(lines, "listening")):
        yield f"the channel within {listening[0].time - fault.time:.1f} s"


def _beside_the_long_turn(history, busy):
    if (end := history.ends.get(busy[0].run)) is None:
        return
    yield f"The long turn took {end.time - busy[0].time:.0f} s, in {len(select(busy, n=0))} run(s)"
    yield f"  other sessions meanwhile: {_spread(_waits(history, history.lines[busy[0].at : end.at]))}"
    if len(busy) > 1:
        yield f"The {len(busy) - 1} messages behind it took {busy[-1].time - end.time:.0f} s"
        yield f"  other sessions meanwhile: {_spread(_waits(history, history.lines[end.at : busy[-1].at]))}"


def _waits(history, lines):
    offered = history.by_message("offered")
    return sorted(r.time - offered[r.peer, r.n][0].time for r in select(lines, "result") if r.peer != BUSY)


def _spread(waits):
    if not waits:
        return "no results"
    median, high = waits[len(waits) // 2], waits[len(waits) * 99 // 100]
    return f"median {median:.2f} s, 99% {high:.1f} s, longest {waits[-1]:.1f} s, of {len(waits)}"
