"""Judges a record. It sees nothing of the mesh, only what agents and clients wrote down."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.faults.plan import (
    JOBS,
    MAX_HOPS,
    MAX_TOKENS,
    MAX_TURNS,
    TOKENS_A_TURN,
    answer_of,
    digest,
    document,
    way_of,
)
from tests.faults.record import select

RULES = ("lost", "order", "limits", "twice", "rerun")
#: A node that comes back from these may finish the step that it was in.
PAUSES = ("freeze", "cut")


class Violation(NamedTuple):
    rule: str
    detail: str


def grouped(lines, *fields):
    groups = defaultdict(list)
    for line in lines:
        groups[tuple(getattr(line, field) for field in fields)].append(line)
    return groups


class History:
    def __init__(self, lines):
        self.lines = lines
        [self.began] = select(lines, "began")
        self.starts = select(lines, "start")
        self.ends = {end.run: end for end in select(lines, "end")}
        #: The runs of each turn.
        self.turns = grouped(self.starts, "turn")
        self.faults = list(zip(select(lines, "fault"), select(lines, "healed"), strict=True))

    def by_message(self, what, **fields):
        return grouped(select(self.lines, what, **fields), "peer", "n")

    def finished_at(self, run):
        end = self.ends.get(run.run)
        return end.at if end and end.finished else math.inf

    def faults_between(self, first, second):
        """The faults that can have come between two lines. One is felt for a lock's term after its end."""
        return [
            fault
            for fault, healed in self.faults
            if fault.at < second.at and first.time < healed.time + self.began.term
        ]

    def is_stale(self, line):
        """Whether its node was paused, and may not have known yet that its work had been taken over."""
        return any(f.node == line.node and f.kind in PAUSES for f in self.faults_between(line, line))

    def excuses(self, first, again):
        """The faults that can have cut off the first of two tries."""
        return [
            fault
            for fault in self.faults_between(first, again)
            if fault.node in (None, first.node) or (fault.node == again.node and fault.kind in PAUSES)
        ]


def check(lines):
    history = History(lines)
    checks = (_lost, _order, _limits, _twice, _rerun)
    return [
        Violation(rule, detail) for rule, find in zip(RULES, checks, strict=True) for detail in find(history)
    ]


def _lost(history):
    results, replies, refused = (history.by_message(what) for what in ("result", "reply", "refused"))
    shown, starts = history.by_message("shown"), history.by_message("start")
    for line in select(history.lines, "died"):
        yield f"node {line.node} ended by itself"
    for key, [offered] in history.by_message("offered").items():
        job = JOBS[offered.job]
        if key in refused:
            continue
        if key not in results:
            yield f"{key} ({offered.job}) never ended"
            continue
        [result] = results[key]
        turns = len({start.turn for start in starts[key]})
        # One branch of a swarm may use up its hops before all of them have used up the turns.
        reasons = {job.limit, "max_hops"} if offered.job == "swarm" else {job.limit}
        endings = [("stopped" if job.limit else "completed", reason) for reason in reasons]
        if (result.status, result.reason) not in endings:
            yield f"{key} ({offered.job}) ended as {result.status}, {result.reason}"
        elif offered.job == "spender":
            # A rerun spends too, so fewer turns may use the budget up.
            if result.tokens < MAX_TOKENS:
                yield f"{key} was stopped at {result.tokens} tokens"
        elif min(turns, result.turns) < job.turns:
            yield f"{key} ({offered.job}) ran {turns} turns and counted {result.turns}, of {job.turns}"
        heard = [replies[key]] + ([select(shown[key], kind="reply")] if way_of(key[0]) == "chat" else [])
        if job.limit is None:
            for lines in heard:
                if not any(_answers(line.text, key, offered.job) for line in lines):
                    yield f"{key} ({offered.job}) got {[line.text for line in lines]} for a reply"
            files = [digest(document(*key)[::-1])] if offered.job == "file" else []
            for line in (result, *select(shown[key], kind="reply")):
                if line.files != files:
                    yield f"{key} ({offered.job}) got the files {line.files}, not {files}"
        elif way_of(key[0]) == "chat" and not select(shown[key], reason=job.limit):
            yield f"{key}: the chat was not told of {job.limit}"


def _answers(text, key, job):
    told = f"told {answer_of(*key)} " if job == "question" else ""
    return text.startswith(f"<{key[0]} {key[1]} ") and f" from {JOBS[job].helped} {told}" in text


def _order(history):
    refused = history.by_message("refused")
    for (session,), starts in grouped(history.starts, "session").items():
        firsts = [start for start in starts if history.turns[start.turn,][0] is start]
        for before, after in pairwise(firsts):
            if min(map(history.finished_at, history.turns[before.turn,])) > after.at:
                yield f"{session}: a turn on {after.n} began before the one on {before.n} had finished"
        # A ring's branches overtake each other. Everything else comes from one sender, in order.
        ordered = [s for s in firsts if s.agent in ("front", "helper") and (s.peer, s.n) not in refused]
        for (kind,), turns in grouped(ordered, "kind").items():
            for before, after in pairwise(turns):
                if after.n < before.n:
                    yield f"{session}: {kind} {after.n} ran after {before.n}"
        current = None
        for start in starts:
            if history.turns[start.turn,][0] is start:
                current = start
            elif start.turn != current.turn and not history.is_stale(start):
                yield f"{session}: {start.n} ran again after {current.n} had begun"
    yield from _order_in_chats(history)


def _order_in_chats(history):
    offered = history.by_message("offered")
    firsts = [lines[0] for lines in grouped(select(history.lines, "shown"), "id").values()]
    # A delegation takes longer, so only the replies of a single turn must keep the order of the questions.
    direct = [
        line
        for line in select(firsts, kind="reply")
        if offered[line.peer, line.n][0].job in ("echo", "ask", "question")
    ]
    for (peer,), lines in grouped(direct, "peer").items():
        for before, after in pairwise(lines):
            if after.n < before.n:
                yield f"{peer} was shown the reply to {after.n} after that to {before.n}"


def _limits(history):
    offered, results = history.by_message("offered"), history.by_message("result")
    for key, starts in history.by_message("start").items():
        turns = max([len({start.turn for start in starts}), *(result.turns for result in results[key])])
        if turns > min(MAX_TURNS, JOBS[offered[key][0].job].turns):
            yield f"{key} ({offered[key][0].job}) ran {turns} turns"
        if (depth := max(start.depth for start in starts)) > MAX_HOPS:
            yield f"{key} went {depth} hops"
    for key, reports in history.by_message("spent").items():
        if len(reports) * TOKENS_A_TURN >= MAX_TOKENS:
            yield f"{key} went on after {len(reports) * TOKENS_A_TURN} tokens"


def _twice(history):
    for key, replies in history.by_message("reply").items():
        if len(replies) > 1:
            yield f"{key}: the client got {len(replies)} replies"
    for key, replies in history.by_message("shown", kind="reply").items():
        if len({(reply.id, reply.text) for reply in replies}) > 1:
            yield f"{key}: the chat got different replies"
    # A chat may get one message again for each fault, under the same id: the one that was being sent.
    spent = set()
    for lines in grouped(select(history.lines, "shown"), "id").values():
        for first, again in pairwise(lines):
            excuses = {(first.peer, fault.at) for fault in history.excuses(first, again)} - spent
            if excuses:
                spent.add(min(excuses))
            else:
                yield f"{first.peer} was shown {first.id} again, with no fault to explain it"


def _rerun(history):
    stored = {reply.text.rpartition(" by ")[2] for reply in select(history.lines, "reply")}
    for runs in history.turns.values():
        for first, again in pairwise(runs):
            what = f"{first.agent}'s turn on {first.peer} {first.n} ran on {first.node}, then on {again.node}"
            excuses = history.excuses(first, again)
            if not excuses:
                yield f"{what}, with no fault to explain it"
            elif first.run in stored and all(fault.kind == "kill" for fault in excuses):
                yield f"{what}, though its outcome had been stored"
