"""Random meshes with random behaviour, run through the router with no I/O."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentmesh.bus.records.codec import decode, encode
from agentmesh.envelope import Kind, Origin
from agentmesh.routing import router
from agentmesh.routing.chain import Chain, Entry
from agentmesh.routing.directory import AgentCard, Directory
from agentmesh.routing.step import Step


class Run:
    """Plays every agent, in a random order, and keeps its own account of what happened."""

    def __init__(self, size, max_hops, max_turns, rng):
        self.rng, self.names = rng, [f"a{n}" for n in range(size)]
        cards = {
            name: AgentCard(
                name=name,
                max_hops=max_hops,
                max_turns=max_turns,
                may_call=tuple(rng.sample(self.names, size // 2)) if rng.random() < 0.2 else None,
                hear_failures=rng.random() < 0.5,
                fallback=tuple(rng.sample(self.names, min(size, rng.randint(0, 3)))),
            )
            for name in self.names
        }
        self.directory = Directory(agents=cards)
        self.chain = Chain(
            id="c", origin=Origin(), salt="s", max_hops=max_hops, max_turns=max_turns, hops_left=max_hops
        )
        self.messages, self.depth, self.ran = {}, {None: 0}, []
        #: Final words for a caller or the origin, and how the turn that got each of them ended.
        self.answers, self.endings, self.stood_in = [], {}, set()
        self.apply(router.request, "ann", self.some(1, 3), "go")

    def apply(self, change, *arguments, **keywords):
        known = self.messages.get(arguments[0]) if arguments else None
        step = Step(Entry(chain=self.chain), self.directory, now=0.0, known=known)
        outcome = change(step, *arguments, **keywords)
        stored = decode(Entry, encode(step.entry))
        assert stored == step.entry
        self.chain = stored.chain
        self.stood_in |= {id for id, turn in self.chain.open.items() if turn.stand_in}
        for message in stored.messages:
            assert message.id not in self.messages
            self.messages[message.id] = message
            self.depth[message.id] = self.depth[message.parent] + 1
        return outcome

    def some(self, least, most):
        return self.rng.sample(self.names, min(len(self.names), self.rng.randint(least, most)))

    def play(self):
        for _ in range(100_000):
            if self.chain.ended:
                return
            id = self.rng.choice(sorted(self.chain.open))
            waiting = [call for call, outcome in self.chain.open[id].calls.items() if outcome is None]
            if not waiting or self.rng.random() < 0.05:
                self.act(id, waiting)
        raise AssertionError("the chain did not end")

    def act(self, id, waiting):
        move = self.rng.choice(
            ["mention"] * 4 + ["answer"] * 3 + ["send", "ask", "silence", "fail", "abandon", "down"]
        )
        message = self.messages[id]
        if move == "down":
            if id not in self.ran:
                self.apply(router.delay, id, "away")
            return
        if id not in self.ran:
            self.ran.append(id)
        if move in ("send", "ask"):
            self.apply(router.call, id, 1, self.some(1, 1)[0], "question", (), blocking=move == "ask")
        elif move == "abandon":
            self.apply(router.abandon, id, waiting[0] if waiting else "none")
        elif move == "fail":
            self.apply(router.fail, id, "agent_error", "broken", ran=True)
        elif move == "answer":
            words = f"<answer {id}>"
            # What a blocking call is given is its caller's own to keep or to lose.
            if id not in self.chain.joins and not any(caller.blocking for caller in message.callers):
                self.answers.append(words)
            self.apply(router.finish, id, words)
        else:
            mentions = "\n".join(f"@{name} carry on with this" for name in self.some(1, 4))
            self.apply(router.finish, id, mentions if move == "mention" else "")
        self.endings[id] = move

    def of_kind(self, kind):
        return [message for message in self.messages.values() if message.kind is kind]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 50), st.integers(1, 12), st.integers(1, 30), st.integers(0, 2**32))
def test_every_chain_ends_within_both_limits_and_loses_no_finished_answer(size, max_hops, max_turns, seed):
    run = Run(size, max_hops, max_turns, random.Random(seed))
    run.play()

    assert len(run.ran) <= max_turns
    assert max(run.depth[id] for id in run.ran) <= max_hops
    assert not run.chain.joins and not run.chain.unheard
    # Only who stands in is told more than once, and once how each stand-in failed.
    notices = [
        (
            n.reason,
            n.text
            if n.reason == "fallback"
            else n.parent
            if n.parent in run.stood_in and n.text == "broken"
            else "",
        )
        for n in run.of_kind(Kind.NOTICE)
    ]
    assert len(notices) == len(set(notices))
    told = {reason for reason, _ in notices} | {"agent_down" for _, text in notices if "is down" in text}
    assert run.chain.reason in (None, *told)
    replies = [reply.text for reply in run.of_kind(Kind.REPLY)]
    for words in run.answers:
        readers = [
            result.id for result in run.of_kind(Kind.RESULT) if words in result.text and result.id in run.ran
        ]
        read = any(run.endings[reader] != "fail" for reader in readers) and replies
        # A delegate's interim words come in front of its answer.
        times = sum(words in reply for reply in replies)
        assert times == 1 or (read and times == 0)


def test_the_random_runs_reach_every_outcome():
    outcomes = set()
    for seed in range(300):
        run = Run(5, 6, 12, random.Random(seed))
        run.play()
        outcomes |= {run.chain.status, *(notice.reason for notice in run.of_kind(Kind.NOTICE))}
        outcomes |= {
            "heard"
            for result in run.of_kind(Kind.RESULT)
            if result.text.endswith("] failed (agent_error)") and "\n" not in result.text
        }
    assert outcomes >= {
        "completed",
        "silent",
        "failed",
        "max_hops",
        "max_turns",
        "unanswered",
        "not_allowed",
        "deadlock",
        "fallback",
        "agent_down",
        "heard",
    }


@pytest.fixture
def run():
    run = Run(1, 10, 25, random.Random(0))
    run.directory = Directory(agents={name: AgentCard(name=name) for name in ("a0", "a1", "a2")})
    return run


def test_a_joined_result_has_the_fewest_hops_of_its_parts(run):
    def turn_of(agent):
        return next(id for id, turn in run.chain.open.items() if turn.agent == agent)

    run.apply(router.finish, turn_of("a0"), "@a1 @a2 go")
    run.apply(router.finish, turn_of("a2"), "shallow")
    run.apply(router.finish, turn_of("a1"), "@a2 go deeper")
    run.apply(router.finish, turn_of("a2"), "deep")
    run.apply(router.finish, turn_of("a1"), "deep too")
    assert run.chain.open[turn_of("a0")].hops_left == 6


def test_an_outcome_is_taken_once(run):
    run.apply(router.finish, "s-1", "@a1 go")
    before = encode(run.chain)
    run.apply(router.finish, "s-1", "@a2 go")
    run.apply(router.fail, "s-1", "agent_error", "late", ran=True)
    assert encode(run.chain) == before


def test_a_rerun_finds_each_occurrence_of_a_call_again(run):
    def calls(attempt):
        return [run.apply(router.call, "s-1", attempt, "a1", "same", (), blocking=True) for _ in range(2)]

    first = calls(1)
    assert calls(2) == first and len(set(first)) == 2 and run.chain.granted == 3


def test_a_stack_of_callers_deeper_than_pythons_unwinds():
    cards = {name: AgentCard(name=name, max_hops=600, max_turns=600) for name in "abc"}
    chain = Chain(id="c", origin=Origin(), salt="s", max_hops=600, max_turns=600, hops_left=600)
    step = Step(Entry(chain=chain), Directory(agents=cards), now=0.0)
    router.request(step, "ann", ["a"], "go")
    while not chain.ended:
        id, turn = next(iter(chain.open.items()))
        router.finish(step, id, f"@{'bca'['abc'.index(turn.agent)]} pass it on")
    assert (chain.ran, chain.reason, chain.joins) == (600, "max_hops", {})
