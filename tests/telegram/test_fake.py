"""The fake is strict, and what passes between it and the connector fits aiogram's types."""

import httpx
import pytest

from agentmesh.connector import Attachment, Reply
from tests.servers import free_port
from tests.telegram.fake import Upload
from tests.telegram.fake_api import Methods
from tests.telegram.fake_world import ANN, BOB
from tests.telegram.scene import connector_for
from tests.waiting import until

pytestmark = pytest.mark.anyio


def entity(type, offset, length, **more):
    return {"type": type, "offset": offset, "length": length, **more}


async def test_the_fake_refuses_what_telegram_refuses(telegram, caplog):
    # This client is not the connector, and would log the token.
    caplog.set_level("WARNING", "httpx")
    bot = telegram.bot("alpha_bot")
    forum = telegram.group(bot)
    forum.topic(ANN)
    telegram.clock.freeze()
    cases = [
        ({"text": " \n"}, "text is empty"),
        ({"text": "😀" * 2049}, "too long"),
        ({"entities": [entity("bold", 2, 9)]}, "after the end"),
        ({"entities": [entity("bold", 1, 2)]}, "middle of a UTF-16 symbol"),
        ({"entities": [entity("bold", 0, 4), entity("italic", 3, 3)]}, "overlap"),
        ({"entities": [entity("bold", 0, 6), entity("code", 2, 2)]}, "can't be nested"),
        ({"entities": [entity("text_link", 0, 2, url="http://localhost")]}, "Wrong HTTP URL"),
        ({"message_thread_id": 1}, "thread not found"),
        ({"chat_id": 5}, "chat not found"),
        ({"colour": "red"}, "unexpected keyword"),
        *[({}, "")] * 3,
        ({}, "Too Many Requests"),
    ]
    async with httpx.AsyncClient(base_url=f"{telegram.url}/bot{bot.token}", trust_env=False) as client:
        for change, refusal in cases:
            parameters = {"chat_id": forum.id, "text": "😀 hello"} | change
            answer = (await client.post("/sendMessage", json=parameters)).json()
            assert answer["ok"] == (not refusal)
            assert refusal in answer.get("description", "")
    telegram.refusals.clear()


async def use_every_method(scene, telegram):
    forum, old = telegram.group(scene.alpha_bot), telegram.group(scene.alpha_bot, type="group")
    topic = forum.topic(ANN)

    async def alpha(turn):
        await until(lambda: telegram.called("sendChatAction"))
        if turn.origin.group is None:
            await turn.progress("**so** far")
            await until(lambda: telegram.called("sendMessageDraft"))
            await turn.approve("May I?")
            await turn.ask_user("Which?", ["this", "that"])
        text = "> **a** *b* ~~c~~ `d` [e](https://example.org)\n```py\nf\n```"
        return Reply(text, [Attachment("a.png", b"\x89PNG"), Attachment("b.txt", b"b")])

    scene.alpha = alpha
    await connector_for(telegram, scene.alpha_bot, groups=[forum.id]).check(None)
    async with scene.running(forum, old):
        old.migrate()
        picture = forum.say(BOB, photo=telegram.photo(b"x"), media_group_id="1", thread=topic)
        forum.say(ANN, "@alpha_bot look", thread=topic, reply_to=picture)
        forum.say(BOB, rich_message={"blocks": [{"type": "paragraph", "text": ["a", "b"]}]})
        scene.direct.say(ANN, voice=telegram.file(b"OggS", duration=1))
        (question,) = await until(lambda: scene.direct.answers)
        scene.direct.press(ANN, question, "Allow")
        (question,) = await until(lambda: scene.direct.answers[1:])
        scene.direct.press(ANN, question, "that")
        await until(
            lambda: len(telegram.called("sendDocument")) == len(telegram.called("editMessageText")) == 2
        )
    address = f"127.0.0.1:{free_port()}"
    async with scene.running(webhook_url=f"http://{address}", webhook_listen=address):
        pass


def unknown_fields(value):
    """aiogram keeps the fields that it does not know, and so would hide a misspelt one."""
    if isinstance(value, list):
        return [name for item in value for name in unknown_fields(item)]
    if not hasattr(value, "model_extra"):
        return []
    return [*(value.model_extra or ()), *unknown_fields(list(vars(value).values()))]


@pytest.mark.slow
async def test_requests_answers_and_updates_fit_aiograms_types(scene, telegram):
    await use_every_method(scene, telegram)

    # It takes seconds to import, so only this test pays for it.
    import aiogram.methods
    import aiogram.types
    from pydantic import TypeAdapter

    assert {call.method for call in telegram.calls} == {name for name in vars(Methods) if name[0] != "_"}
    for update in telegram.updates:
        assert unknown_fields(aiogram.types.Update.model_validate(update)) == []
    answers = {}
    for call in telegram.calls:
        method = getattr(aiogram.methods, call.method[0].upper() + call.method[1:])
        parameters = {
            key: aiogram.types.BufferedInputFile(value.data, value.name)
            if isinstance(value, Upload)
            else value
            for key, value in call.parameters.items()
        }
        assert unknown_fields(method.model_validate(parameters)) == []
        if call.result is not None:
            if method not in answers:
                answers[method] = TypeAdapter(method.__returning__)
            assert unknown_fields(answers[method].validate_python(call.result)) == []
