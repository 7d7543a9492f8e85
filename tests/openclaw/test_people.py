"""A person corrects a run of the real gateway, and answers its questions and approvals."""

import json

import attrs
import pytest

from tests.openclaw import trials
from tests.openclaw.harness import (
    PATIENCE,
    REAL,
    Context,
    Session,
    answer,
    claw,
    in_background,
    mesh_with,
    problems,
    tool_call,
)
from tests.openclaw.relay import relay_to
from tests.real.model import Hang
from tests.waiting import until

pytestmark = [pytest.mark.anyio, *REAL]


def question(id, text, *labels, **more):
    return {
        "id": id,
        "header": id,
        "question": text,
        "options": [{"label": label} for label in labels],
        **more,
    }


def asking(*questions):
    def script(request):
        return (
            request.tool_results[0]
            if request.tool_results
            else tool_call(request, "ask_user", questions=questions)
        )

    return script


def answers_in(reply):
    return json.loads(reply)["result"]["details"]


async def test_a_running_turn_takes_a_steer(gateway, model):
    await trials.steer_a_running_turn(claw(gateway), model)


async def test_its_own_questions_reach_the_person_over_a_lost_socket(gateway, model):
    colour = question("colour", "Which colour?", "red", "blue")
    sizes = question("sizes", "Which sizes?", "small", "medium", "large", multiSelect=True)
    model.script, asked = asking(colour, sizes), []

    async def on_question(question):
        asked.append(question)
        relay.cut()
        return {1: "2", 2: "1, large"}[len(asked)]

    async with relay_to(gateway) as relay, mesh_with(claw(relay)) as mesh:
        result = await mesh.ask("claw", "Order shirts", on_question=on_question, timeout=PATIENCE)
    assert [question.options for question in asked] == [("red", "blue"), ("small", "medium", "large")]
    assert asked[0].text == "Which colour?\nOpenClaw waits 15 minutes for the answer."
    assert answers_in(result.text)["answers"]["answers"] == {"colour": ["blue"], "sizes": ["small", "large"]}


async def test_with_nobody_to_ask_its_own_question_does_not_wait(gateway, model):
    model.script = asking(question("colour", "Which colour?", "red", "blue"))
    async with mesh_with(claw(gateway)) as mesh:
        result = await mesh.ask("claw", "Order shirts", timeout=PATIENCE)
    assert answers_in(result.text)["status"] == "no_answer"


async def test_a_rerun_does_not_take_over_a_run_that_has_missed_a_correction(gateway, model, tmp_path):
    model.script = lambda request: "owls" if "make it owls" in request.last_user else Hang()
    session = Session()
    async with (
        relay_to(gateway) as relay,
        (dead := claw(relay)).running(Context(tmp_path)),
        in_background(dead, session.turn("hi", id="turn")),
    ):
        await until(lambda: model.requests, PATIENCE)
        relay.cut(stay_closed=True)
    rerun = attrs.evolve(
        session.turn("hi, make it owls", id="turn", attempt=2), corrections=("make it owls",)
    )
    async with (heir := claw(gateway)).running(Context(tmp_path)):
        assert await heir.take_turn(rerun) == "owls"


async def test_a_command_that_it_asks_about_runs_only_as_the_person_says(gateway, model, tmp_path):
    log, asked = tmp_path / "ran.txt", []
    command = f"/usr/bin/touch {log}"
    model.script = lambda request: (
        "done" if request.tool_results else tool_call(request, "exec", command=command)
    )

    async def has_run(mesh, verdict):
        async def on_approval(approval):
            asked.append(approval)
            return verdict

        log.unlink(missing_ok=True)
        assert await answer(mesh, "Go", on_approval=on_approval) == "done"
        return log.exists()

    async with mesh_with(claw(gateway, agent="wary"), approvals="ask") as mesh:
        assert (await has_run(mesh, True), asked) == (False, [])

    connector = claw(gateway, agent="wary", relay_approvals=True)
    assert await problems(connector, tmp_path) == []
    async with mesh_with(connector, approvals="ask") as mesh:
        assert [await has_run(mesh, verdict) for verdict in (False, "always", False)] == [False, True, True]
    assert len(asked) == 2
    assert command in asked[0].question and "waits only 30 minutes" in asked[0].question
