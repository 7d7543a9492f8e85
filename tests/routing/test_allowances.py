"""Whatever agents do, and whatever a person says to a running chain, only going on renews an allowance."""

import random
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from agentmesh.envelope import Origin
from agentmesh.errors import ALLOWANCES, Refused
from agentmesh.routing import corrections, limits, questions, resumption
from agentmesh.usage import Budget, Spent
from tests.routing.test_router import Run


class GuidedRun(Run):
    """Its agents also spend and ask, and its person answers and steers."""

    def __init__(self, size, max_hops, max_turns, max_tokens, rng):
        self.moves = set()
        super().__init__(size, max_hops, max_turns, rng)
        self.chain.attended, self.chain.budget = True, Budget(max_tokens)
        self.chain.origin = Origin(person=True)
        self.restarts = 0

    def apply(self, change, *arguments, **keywords):
        before, tokens = self.chain.granted, self.chain.used.tokens
        limit = (self.chain.max_hops, self.chain.max_turns, self.chain.budget)
        hops = {id: turn.hops_left for id, turn in self.chain.open.items()}
        outcome = super().apply(change, *arguments, **keywords)
        chain = self.chain
        assert (chain.max_hops, chain.max_turns, chain.budget) == limit
        assert before <= chain.granted <= chain.max_turns and chain.used.tokens >= tokens
        assert chain.granted == before or tokens < (chain.budget.tokens or tokens + 1)
        for id, turn in chain.open.items():
            parent = self.messages.get(self.messages[id].parent)
            assert turn.hops_left == hops.get(id, turn.hops_left)
            assert not parent or parent.chain != chain.id or turn.hops_left < parent.hops_left
        return outcome

    def act(self, id, waiting):
        move = self.rng.choice(["other"] * 6 + ["ask", "steer", "restart", "spend"])
        self.moves.add(move)
        with suppress(Refused):
            if move == "other":
                super().act(id, waiting)
            elif move == "ask":
                question = self.apply(questions.ask, id, 1, "Go on?", ())
                self.apply(questions.answer, question, "/continue")
            elif move == "steer":
                self.apply(corrections.steer, str(self.rng.random()), "/continue")
            elif move == "restart":
                self.restarts += self.apply(corrections.restart, id) is None
            else:
                self.apply(lambda step: limits.close_account(step.chain, id, Spent(input=100)))

    def go_on(self):
        old, said = self.chain, list(self.messages.values())
        self.chain = old.renewed(f"{old.id}+", f"{old.salt}+")
        self.ran, self.restarts = [], 0
        self.apply(lambda step: resumption.resume(step, old, said))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 8), st.integers(1, 12), st.integers(1, 30), st.integers(1, 2000), st.integers(0, 2**32))
def test_each_allowance_takes_one_act_of_a_person(size, max_hops, max_turns, max_tokens, seed):
    run = GuidedRun(size, max_hops, max_turns, max_tokens, random.Random(seed))
    for _ in range(3):
        run.play()
        assert len(run.ran) + run.restarts <= max_turns
        assert not run.chain.joins
        if not run.chain.can_go_on:
            break
        assert run.chain.reason in (*ALLOWANCES, "deadlock", "not_allowed")
        run.go_on()
        assert run.chain.open and run.chain.used.tokens == 0


def test_the_random_runs_are_stopped_by_every_limit_and_finish_by_going_on():
    reasons, moves, finished = set(), set(), 0
    for seed in range(200):
        run = GuidedRun(4, 5, 10, 300, random.Random(seed))
        run.play()
        reasons, moves = reasons | {run.chain.reason}, moves | run.moves
        if run.chain.can_go_on:
            run.go_on()
            run.play()
            finished += run.chain.status == "completed"
    assert reasons >= {"max_hops", "max_turns", "max_tokens"} and len(moves) == 5 and finished
