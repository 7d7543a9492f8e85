"""Questions, approvals and commands."""

import pytest

pytestmark = pytest.mark.anyio


async def ask_colour(turn):
    return f"got {await turn.ask_user('Colour?', ['red', 'blue'])}" if turn.text == "paint" else turn.text


@pytest.mark.parametrize("stream", [False, True])
async def test_the_next_message_answers_a_question(rig, stream):
    chat = []
    async with rig.running(ask_colour):
        assert "worker asks: Colour?\n1. red\n2. blue" in await rig.say(chat, "paint", stream=stream)
        assert await rig.say([], "2") == "2"
        assert "Your usage today" in await rig.say(chat, "/usage", stream=stream)
        assert await rig.say(chat, "2", stream=stream) == "got blue"
        assert await rig.say(chat, "thanks", stream=stream) == "thanks"
    assert rig.turns[0].origin.thread == rig.turns[-1].origin.thread


async def test_a_question_outlives_a_restart_and_stop_ends_it(rig):
    answered, stopped = [], []
    async with rig.running(ask_colour):
        await rig.say(answered, "paint")
        await rig.say(stopped, "paint", user="another")
    async with rig.running(ask_colour):
        assert await rig.say(answered, "green") == "got green"
        assert "(cancelled)" in await rig.say(stopped, "/stop", user="another")
        assert await rig.say(stopped, "red", user="another") == "red"


@pytest.mark.parametrize(("text", "is_passed_on"), [("red", False), ("something else", True)])
async def test_a_message_after_a_closed_question_shows_what_came_of_it(rig, text, is_passed_on):
    chat = []
    async with rig.running(ask_colour):
        await rig.say(chat, "paint")
        await rig.mesh.answer(rig.turns[0].chain, None)
        answer = await rig.say(chat, text)
    too_late = "That question is closed, so this was not passed on."
    assert answer.split("\n\n") == (["got None", text] if is_passed_on else [too_late, "got None"])


async def test_the_next_message_decides_an_approval(rig):
    async def handler(turn):
        return str(await turn.approve("Run ``` rm?", kind="rm")) if turn.text == "tidy" else turn.text

    chat = []
    async with rig.running(handler):
        for words, outcome in [
            ("Yes.", "True"),
            ("no", "False"),
            ("wait", "False\n\nwait"),
            ("always", "True"),
        ]:
            assert "````text\nworker asks for approval: Run ``` rm?" in await rig.say(
                chat, "tidy", stream=True
            )
            assert await rig.say(chat, words) == outcome
        assert await rig.say(chat, "tidy") == "True"


async def test_continue_goes_on_from_a_limit(rig):
    async def handler(turn):
        return "@echo round and round it goes" if len(rig.turns) < 3 else "finished"

    chat = []
    async with rig.running(handler, settings={"max_turns": 4}):
        assert "/continue goes on from here" in await rig.say(chat, "go")
        assert "Your usage today" in await rig.say(chat, "/usage")
        assert "nothing to continue" in await rig.say([], "/continue")
        assert await rig.say(chat, "/continue", stream=True) == "finished"
        assert "nothing to continue" in await rig.say(chat, "/continue")
    assert len(rig.turns) == 3
