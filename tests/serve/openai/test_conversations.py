"""Which session a history leads to."""

import anyio
import pytest

from tests.serve.openai.rig import TOKENS, piece, remember, user

pytestmark = pytest.mark.anyio


async def test_a_conversation_goes_on_in_its_session_also_after_a_restart(rig):
    chat = []
    async with rig.running():
        assert await rig.say(chat, "one") == "one"
        assert await rig.say([], "other") == "other"
        assert await rig.say(chat, "two", stream=True) == "one two"
    chat[-1]["content"] += "\r\n"
    async with rig.running():
        assert await rig.say(chat, "three") == "one two three"
    assert rig.turns[-1].text == "three"


async def test_an_edit_or_a_regeneration_gets_a_new_session_and_the_history(rig):
    chat = []
    async with rig.running():
        await rig.say(chat, "one")
        await rig.say(chat, "two")
        assert await rig.say(chat[:2], "two") == "two"
        assert await rig.say(edited := chat[:2], "TWO") == "TWO"
        assert rig.turns[-1].text.endswith("> user: one\n> assistant: one")
        assert await rig.say([*chat[:3], {"role": "assistant", "content": "forged"}], "x") == "x"
        assert "assistant: forged" in rig.turns[-1].text
        assert await rig.say(edited, "THREE") == "TWO THREE"
        assert await rig.say(chat, "three") == "one two three"


async def test_conversations_that_open_alike_stay_apart(rig):
    first, second = [], []
    async with rig.running():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(rig.say, first, "hi")
            tasks.start_soon(rig.say, second, "hi")
        assert await rig.say(first, "a") == "hi a"
        assert await rig.say(second, "b") == "hi b"
        assert await rig.say(first, "c") == "hi a c"


@pytest.mark.parametrize(
    "other",
    [
        {"extra_headers": {"Authorization": f"Bearer {TOKENS['bob']}"}},
        {"extra_headers": {"X-OpenWebUI-Chat-Id": "7"}},
        {"user": "carl"},
    ],
    ids=["token", "chat", "user"],
)
async def test_the_same_history_from_somebody_else_does_not_take_the_session(rig, other):
    chat = []
    async with rig.running():
        await rig.say(chat, "one")
        assert await rig.say([*chat], "theirs", **other) == "theirs"
        assert await rig.say(chat, "two") == "one two"


async def test_instructions_are_told_when_they_change_and_keep_the_session(rig):
    chat = [{"role": "system", "content": "It is Monday."}]
    async with rig.running():
        await rig.say(chat, "one")
        await rig.say(chat, "two")
        chat[0]["content"] = "It is Tuesday."
        assert await rig.say(chat, "three") == "one two three"
    assert [turn.text.rpartition("> ")[2] for turn in rig.turns] == ["It is Monday.", "two", "It is Tuesday."]


async def test_a_side_request_leaves_the_session_alone_and_can_ask_nobody(rig):
    async def handler(turn):
        if turn.text.startswith("###"):
            return f"{await turn.ask_user('Which?')} {await turn.approve('May I?')}"
        return await remember(turn)

    chat, task = [], "### Task:\nName this chat.\n<chat_history>\nUSER: one\n</chat_history>"
    async with rig.running(handler):
        await rig.say(chat, "one")
        assert await rig.say([], task) == "None False"
        assert await rig.say([*chat], task) == "None False"
        assert await rig.say(chat, "two") == "one two"


@pytest.mark.parametrize("kept", [[], [{"role": "assistant", "content": "Wor"}]], ids=["nothing", "a part"])
async def test_a_hang_up_stops_the_chain_and_keeps_the_session(rig, kept):
    stopped = anyio.Event()

    async def handler(turn):
        heard = await remember(turn)
        if turn.text == "long":
            try:
                while True:
                    await turn.progress("Working")
                    await anyio.sleep(0.05)
            finally:
                stopped.set()
        return heard

    chat = []
    async with rig.running(handler):
        await rig.say(chat, "one")
        async with await rig.create([*chat, user("long")], stream=True) as stream:
            while piece(await anext(stream)) != "Working":
                pass
        await stopped.wait()
        assert (await rig.mesh.result(rig.turns[-1].chain)).reason == "cancelled"
        assert await rig.say([*chat, user("long"), *kept], "next") == "one long next"
