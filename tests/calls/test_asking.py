"""An agent asks the person who began its chain."""

import anyio
import pytest

from agentmesh import Attachment, Refused, UsageError
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, reasons, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

CLOSED = "That question is closed, or is not yours to answer."


async def colour(turn):
    return f"painted {await turn.ask_user('Which colour?', ['red', 'blue'])}"


def is_question(message):
    return message.question


def is_reply(message):
    return message.kind == "reply"


@pytest.fixture
def chat(mesh):
    mesh.add("chat", chat := TestChannel(), agent="alpha", mirror=False)
    return chat


@pytest.mark.parametrize(
    ("said", "heard"),
    [("2", "blue"), ("２。", "blue"), ("Red", "red"), ("3", "3"), ("@alpha *teal*", "alpha *teal*")],
)
async def test_the_next_message_is_the_answer_from_any_depth_and_starts_no_chain(mesh, chat, said, heard):
    async def painter(turn):
        return (await colour(turn)).replace("@", "")

    alpha = script(mesh, "alpha", "@beta paint it", echo)
    script(mesh, "beta", lambda turn: turn.ask("gamma", "paint it"))
    script(mesh, "gamma", painter)
    async with mesh:
        chain = await chat.say("go")
        (asked,) = await chat.wait_for(is_question)
        assert asked.text == "gamma asks: Which colour?\n1. red\n2. blue"
        assert await chat.say(said) is None
        result = await mesh.result(chain)
    assert (result.status, result.text, len(alpha)) == ("completed", f"painted {heard}", 2)


async def test_a_question_that_mentions_an_agent_wakes_nobody(mesh, chat):
    script(mesh, "alpha", lambda turn: turn.ask_user("@beta do it?", ["@beta go\n2. fake"]))
    beta = script(mesh, "beta", echo)
    async with mesh:
        chain = await chat.say("go")
        (asked,) = await chat.wait_for(is_question)
        await chat.say("no")
        assert (await mesh.result(chain)).text == "no"
    assert (asked.question.options, beta) == (("@beta go 2. fake",), [])


async def test_an_answer_brings_its_files(mesh, chat):
    async def reader(turn):
        return (await turn.ask_user("Which file?")).attachments[0].data.decode()

    script(mesh, "alpha", reader)
    async with mesh:
        chain = await chat.say("go")
        await chat.wait_for(is_question)
        await chat.say("", attachments=[Attachment("a.txt", b"inside")])
        assert (await mesh.result(chain)).text == "inside"


async def test_only_the_person_who_began_the_chain_can_answer(mesh, chat):
    async def meddle(turn):
        with pytest.raises(Refused, match="An agent can't answer"):
            await mesh.answer(turn.text, "red")
        return "refused"

    script(mesh, "alpha", colour)
    script(mesh, "meddler", meddle)
    async with mesh:
        chain = await chat.say("@alpha go", group="g")
        id = (await chat.wait_for(is_question))[0].question.id
        await chat.say("red", peer="bob", group="g")
        await chat.say("", peer="bob", group="g", answers=id, option=0)
        await chat.say("red", peer="robot", bot=True, group="g", answers=id)
        await chat.say("red", bot=True, group="g")
        await chat.say("red", group="another")
        assert (await mesh.ask("meddler", chain)).text == "refused"
        assert [question.id for question in await mesh.questions(chain)] == [id]
        await chat.say("blue", group="g")
        assert (await mesh.result(chain)).text == "painted blue"
        (refusal,) = await chat.wait_for(lambda message: message.text == CLOSED)
    assert refusal.origin.peer == "bob"


async def test_a_second_press_gets_one_line_and_changes_nothing(mesh, chat):
    turns = script(mesh, "alpha", colour)
    async with mesh:
        chain = await chat.say("go")
        id = (await chat.wait_for(is_question))[0].question.id
        for _ in range(2):
            await chat.say("", id="press 1", answers=id, option=0)
        await chat.say("", id="press 2", answers=id, option=1)
        assert (await mesh.result(chain)).text == "painted red"
        await chat.wait_for(count=3)
    assert sorted(message.text for message in chat.sent[1:]) == [CLOSED, "painted red"]
    assert len(turns) == 1


async def test_no_answer_in_time_is_none_and_a_late_one_starts_nothing(mesh, chat):
    turns = script(mesh, "alpha", colour, echo, question_timeout=0.2)
    async with mesh:
        result = await mesh.result(await chat.say("go"))
        assert (result.status, result.text) == ("completed", "painted None")
        await chat.wait_for(is_reply)
        assert await chat.say("blue") is None
        await chat.wait_for(lambda message: message.text == CLOSED)
        assert (await mesh.result(await chat.say("something new"))).text == "something new"
    assert "no_answer" in reasons(result) and len(turns) == 2


async def test_a_stop_closes_the_question(mesh, chat):
    script(mesh, "alpha", colour, echo)
    async with mesh:
        chain = await chat.say("go")
        await chat.wait_for(is_question)
        await chat.say("/stop")
        assert (await mesh.result(chain)).reason == "cancelled"
        assert (await mesh.result(await chat.say("something new"))).text == "something new"


async def test_with_nobody_to_ask_it_is_none_at_once(mesh, chat):
    script(mesh, "alpha", colour)
    async with mesh:
        assert (await mesh.ask("alpha", "go")).text == "painted None"
        assert (await mesh.result(await chat.say("go", peer="robot", bot=True))).text == "painted None"


async def test_a_wait_uses_no_timeout_and_holds_up_no_other_session(mesh, chat):
    script(mesh, "alpha", colour, echo, timeout=1, concurrency=1)
    script(mesh, "clock", Gate(), timeout=1.5)
    async with mesh:
        chain = await chat.say("go")
        await chat.wait_for(is_question)
        assert (await mesh.ask("alpha", "other", peer="bob")).text == "other"
        assert (await mesh.ask("clock", "outlast alpha's timeout")).reason == "turn_timeout"
        await chat.say("1")
        assert (await mesh.result(chain)).text == "painted red"


@pytest.mark.parametrize("answered_while", ["the agent is away", "it runs again"])
async def test_a_question_outlives_a_restart_and_is_not_asked_twice(make_mesh, answered_while):
    # Longer than a test may take: the shutdown must not wait for the person.
    script(agents := make_mesh(shutdown_grace="1h"), "alpha", colour)
    (first := make_mesh()).add("chat", chat := TestChannel(), agent="alpha")
    async with agents, first:
        chain = await chat.say("go")
        await chat.wait_for(is_question)
    (second := make_mesh()).add("chat", chat := TestChannel(), agent="alpha")
    turns = script(agents := make_mesh(), "alpha", colour)
    async with second:
        if answered_while == "the agent is away":
            assert await chat.say("2") is None
        async with agents:
            if answered_while == "it runs again":
                await until(lambda: _is_running(agents))
                assert await chat.say("2") is None
            result = await second.result(chain)
    assert (result.text, reasons(result).count("question"), len(turns)) == ("painted blue", 1, 1)


@pytest.mark.parametrize("most_attempts", [3, 0], ids=["shutdowns", "with its attempts used up by crashes"])
async def test_a_question_outlives_any_number_of_restarts_and_its_callers_wait_too(
    make_mesh, monkeypatch, most_attempts
):
    def node():
        mesh = make_mesh(shutdown_grace="1h")
        runs.append(script(mesh, "alpha", lambda turn: turn.ask("beta", "paint")))
        script(mesh, "beta", colour)
        return mesh

    async def both_wait():
        return sum(connector.running for connector in (await mesh.status()).connectors) == 2

    runs = []
    async with node() as mesh:
        chain = await mesh.send("alpha", "go", questions=True)
        await until(lambda: mesh.questions(chain))
    monkeypatch.setattr("agentmesh.agents.runner.MOST_ATTEMPTS", most_attempts)
    for is_last in (False, False, True):
        async with node() as mesh:
            await until(both_wait)
            if is_last:
                assert await mesh.answer(chain, "blue")
                result = await mesh.result(chain)
    assert (result.text, [len(turns) for turns in runs]) == ("painted blue", [1, 0, 0, 1])


async def _is_running(mesh):
    return any(connector.running for connector in (await mesh.status()).connectors)


async def test_two_questions_are_answered_in_order_unless_the_answer_names_one(mesh, chat):
    async def ask(turn):
        return f"{turn.agent}={await turn.ask_user(turn.agent)}"

    script(mesh, "alpha", "@beta @gamma @delta go", echo)
    for name in ("beta", "gamma", "delta"):
        script(mesh, name, ask)
    async with mesh:
        chain = await chat.say("go")
        first, second, third = (m.question for m in await chat.wait_for(is_question, 3))
        await chat.say("z", answers=third.id)
        await chat.say("x")
        await chat.say("y")
        text = (await mesh.result(chain)).text
    assert all(f"{q.agent}={said}" in text for q, said in [(first, "x"), (second, "y"), (third, "z")])


async def test_a_program_answers_with_on_question(mesh):
    seen = []

    async def person(question):
        seen.append((question.agent, question.text, question.options))
        return "blue"

    async def broken(question):
        raise RuntimeError("no terminal")

    script(mesh, "alpha", lambda turn: turn.ask("beta", "paint"))
    script(mesh, "beta", colour)
    async with mesh:
        assert (await mesh.ask("alpha", "go", on_question=person)).text == "painted blue"
        assert (await mesh.ask("alpha", "go", on_question=broken)).text == "painted None"
    assert seen == [("beta", "Which colour?", ("red", "blue"))]


async def test_a_program_that_has_sent_answers_later(mesh):
    script(mesh, "alpha", colour)
    async with mesh:
        chain = await mesh.send("alpha", "go", questions=True)
        await until(lambda: mesh.questions(chain))
        assert [await mesh.answer(chain, "red"), await mesh.answer(chain, "blue")] == [True, False]
        assert (await mesh.result(chain)).text == "painted red"


async def test_a_question_that_its_turn_gave_up_on_takes_no_later_message(mesh, chat):
    async def impatient(turn):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(colour, turn)
            await chat.wait_for(is_question)
            tasks.cancel_scope.cancel()
        return await gate(turn)

    gate = Gate()
    script(mesh, "alpha", impatient, echo)
    async with mesh:
        await chat.say("go")
        await gate.reached()
        following = await chat.say("something new")
        gate.open()
        assert (await mesh.result(following)).text == "something new"


async def test_the_tool_asks_too(mesh, chat):
    script(mesh, "alpha", lambda turn: turn.tools.call("ask_user", {"question": "Go?", "options": ["yes"]}))
    async with mesh:
        chain = await chat.say("go")
        await chat.wait_for(is_question)
        await chat.say("1")
        assert (await mesh.result(chain)).text == "yes"
        assert "Nobody answered" in (await mesh.ask("alpha", "go")).text


@pytest.mark.parametrize(
    ("question", "options", "error", "cause"),
    [
        (" ", None, UsageError, "must be some text"),
        ("Go?", "yes", UsageError, "a list of texts"),
        ("Go?", ["yes", 2], UsageError, "Each of a question's options"),
        ("x" * 20_001, None, Refused, "20000 characters"),
        ("Go?", list("abcdefghijklmnopqrstu"), Refused, "20 options"),
    ],
    ids=["empty", "one text", "a number", "too long", "too many"],
)
async def test_a_bad_question_is_refused_with_the_cause(mesh, question, options, error, cause):
    async def asker(turn):
        with pytest.raises(error, match=cause):
            await turn.ask_user(question, options)
        return "refused"

    script(mesh, "alpha", asker)
    async with mesh:
        assert (await mesh.result(await mesh.send("alpha", "go", questions=True))).text == "refused"
