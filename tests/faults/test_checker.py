"""Each rule of the checker, on records that break just that rule."""

import pytest

from tests.faults.checker import check
from tests.faults.plan import JOBS, MAX_HOPS, plan_faults, plan_messages
from tests.faults.record import Record


def line(what, **fields):
    return [(what, {"peer": "chat0"} | fields)]


def turn(n, node="a", *, finished=True, **fields):
    """With ``finished=None`` it never ends, as after a kill."""
    run = f"{node}{n}{fields.get('turn', '')}"
    start = {"turn": f"t{n}", "agent": "front", "kind": "request", "session": "s", "depth": 1} | fields
    end = [] if finished is None else line("end", run=run, finished=finished)
    return line("start", n=n, node=node, run=run, **start) + end


def shown(n, node="a", id=None, by="a"):
    return line(
        "shown", n=n, node=node, id=id or f"r{n}", kind="reply", reason=None, text=text(n, by), files=[]
    )


def answered(n, by="a", **fields):
    result = {"status": "completed", "reason": None, "turns": 1, "files": []} | fields
    return line("reply", n=n, text=text(n, by)) + line("result", n=n, **result)


def text(n, by):
    return f"<chat0 {n} echo 0 1> from 0 by {by}{n}"


def fault(kind, node):
    return line("fault", kind=kind, node=node) + line("healed", kind=kind, node=node)


def ending(n, by="a"):
    return answered(n, by) + shown(n, by=by)


def job(n, name, turns=1, helped=0, told="", **fields):
    """A client's message, from its offer to its result."""
    result = {"status": "completed", "reason": None, "turns": turns, "files": []} | fields
    return (
        line("offered", peer="send0", n=n, job=name)
        + [each for index in range(turns) for each in turn(n, peer="send0", turn=f"j{index}", session="t")]
        + line("reply", peer="send0", n=n, text=f"<send0 {n} {name} 0 1> from {helped} {told}by a{n}")
        + line("result", peer="send0", n=n, **result)
    )


def spender(tokens, reports):
    ended = job(2, "spender", turns=4, status="stopped", reason="max_tokens", tokens=tokens)
    return ended + reports * line("spent", peer="send0", n=2)


ONE, TWO = turn(0) + ending(0), turn(1) + ending(1)
CUT_OFF = turn(0, finished=None)
RERUN = turn(0, "b") + ending(0, "b")

RECORDS = {
    "all is well": (ONE + TWO, None),
    "a rerun after a kill": (CUT_OFF + fault("kill", "a") + RERUN + TWO, None),
    "a repeat in the chat after a kill": (ONE + fault("kill", "a") + shown(0, "b") + TWO, None),
    "a thawed node's last step": (fault("freeze", "c") + ONE + TWO + turn(0, "c"), None),
    "never answered": (ONE, "lost"),
    "never shown": (ONE + turn(1) + answered(1), "lost"),
    "failed": (ONE + turn(1) + answered(1, status="failed") + shown(1), "lost"),
    "another's file": (ONE + turn(1) + answered(1, files=["0f"]) + shown(1), "lost"),
    "a file is gone": (ONE + TWO + job(2, "file", turns=3, helped=1), "lost"),
    "a question that was answered": (ONE + TWO + job(2, "question", told="told green for send0 2 "), None),
    "another's answer": (ONE + TWO + job(2, "question", told="told green for send0 1 "), "lost"),
    "a budget that holds": (ONE + TWO + spender(tokens=1200, reports=3), None),
    "a budget that stops too soon": (ONE + TWO + spender(tokens=900, reports=3), "lost"),
    "a report too many": (ONE + TWO + spender(tokens=1500, reports=4), "limits"),
    "a node crashed": (ONE + TWO + line("died", node="a"), "lost"),
    "swapped turns": (turn(1) + turn(0) + ending(0) + ending(1), "order"),
    "swapped replies": (turn(0) + turn(1) + ending(1) + ending(0), "order"),
    "overlapping turns": (turn(0)[:1] + turn(1) + turn(0)[1:] + ending(0) + ending(1), "order"),
    "a rerun too late": (turn(0) + fault("kill", "a") + turn(1) + RERUN + ending(1), "order"),
    "a turn too many": (ONE + TWO + turn(1, turn="extra"), "limits"),
    "a hop too many": (ONE + turn(1, depth=MAX_HOPS + 1) + ending(1), "limits"),
    "two replies": (ONE + TWO + answered(1)[:1], "twice"),
    "a repeat with no fault": (ONE + shown(0) + TWO, "twice"),
    "a repeat under a new id": (ONE + fault("kill", "a") + shown(0, "b", "new") + TWO, "twice"),
    "two repeats for one fault": (ONE + TWO + fault("kill", "a") + shown(0, "b") + shown(1, "b"), "twice"),
    "a rerun with no fault": (CUT_OFF + RERUN + TWO, "rerun"),
    "a rerun for another node's fault": (CUT_OFF + fault("kill", "c") + RERUN + TWO, "rerun"),
    "a rerun of a stored outcome": (ONE + fault("kill", "a") + turn(0, "b") + TWO, "rerun"),
}


@pytest.mark.parametrize(("lines", "rule"), RECORDS.values(), ids=RECORDS)
def test_a_record_breaks_only_its_rule(tmp_path, lines, rule):
    record = Record(tmp_path / "record.jsonl")
    record.add("began", term=5)
    for what, fields in line("offered", n=0, job="echo") + line("offered", n=1, job="echo") + lines:
        record.add(what, **fields)
    assert {violation.rule for violation in check(record.lines())} == ({rule} if rule else set())


def test_the_seed_decides_the_plan():
    def plan(seed):
        return plan_messages(seed, 10_000, 200), plan_faults(seed, ["kill", "cut", "restart"], 3, False)

    tags, faults = plan(1)
    assert plan(1) == (tags, faults) and plan(2)[0] != tags and plan(2)[1] != faults
    assert (len(tags), len({tag.peer for tag in tags}), len(faults)) == (10_000, 200, 9)
    assert {tag.job for tag in tags} == set(JOBS)
