"""Questions to a person, and a person's corrections."""

import math
import threading

import pytest

from agentmesh.agents.clock import Clock
from agentmesh.agents.steering import Steering
from agentmesh.builtin.openai.history import History
from tests.builtin.openai.provider import calls, provider, said, says
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_a_question_waits_on_no_clock_and_its_answer_stays_in_the_history(mesh, monkeypatch):
    clocks = []
    monkeypatch.setattr(Clock, "note_work", lambda clock: clocks.append(clock))

    async def answer(question):
        await until(lambda: clocks[-1].left == math.inf)
        return question.options[1]

    asking = calls("ask_user", question="Which colour?", options=["red", "blue"])
    with provider(mesh, asking, says("Painted.")) as requests:
        async with mesh:
            assert (await mesh.ask("llm", "paint", on_question=answer)).text == "Painted."
            await mesh.ask("llm", "thanks")
    assert said(requests[1], "tool") == ["blue"]
    assert said(requests[2], "user")[0].endswith("You asked: Which colour?\nThe answer: blue")


@pytest.mark.parametrize("is_saved", [False, True], ids=["while it writes", "as it ends"])
async def test_a_corrected_turn_is_in_the_history_once(mesh, monkeypatch, is_saved):
    corrected, saved, save = threading.Event(), [], History.save

    def slow(request):
        corrected.wait(60)
        return says("A red door.")

    async def noting(self, answer):
        await save(self, answer)
        saved.append(answer)

    monkeypatch.setattr(History, "save", noting)
    if is_saved:
        # The correction is stored, but its signal comes too late for the turn.
        monkeypatch.setattr(Steering, "hear", lambda *arguments, **options: None)
    with provider(mesh, slow, says("A blue door.")) as requests:
        async with mesh:
            chain = await mesh.send("llm", "paint the door")
            await until(lambda: requests)
            await mesh.steer(chain, "make it blue")
            await until(lambda: is_saved or len(requests) == 2)
            corrected.set()
            assert (await mesh.result(chain)).text == "A blue door."
            await mesh.ask("llm", "thanks")
    assert ("A red door." in saved) == is_saved
    assert [said(request, "assistant") for request in requests] == [[], [], ["A blue door."]]
    assert "paint the door" in (kept := said(requests[2], "user")[0]) and "make it blue" in kept
