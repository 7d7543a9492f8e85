import base64
import json

import anyio
import pytest

from agentmesh.channels.inbox import ChannelInbox
from agentmesh.connector import BusError
from tests.feishu.driver import text_of
from tests.feishu.fake import ANN, BOB, BOT, EVE, GROUP, Refused, direct
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_an_event_is_acknowledged_only_once_it_is_stored(feishu, driver, running, monkeypatch):
    submit, failures, is_down = ChannelInbox.submit, [], True

    async def failing(inbox, message):
        if is_down:
            failures.append(message)
            raise BusError("the bus is away")
        return await submit(inbox, message)

    monkeypatch.setattr(ChannelInbox, "submit", failing)
    socket = feishu.socket
    async with running():
        held = await feishu.deliver(feishu.write(ANN, direct(ANN), "text", {"text": "你好" * 9}), pieces=40)
        ignored = [
            await feishu.deliver(feishu.write(EVE, direct(EVE), "text", {"text": "let me in"})),
            await feishu.deliver(feishu.write(ANN, "oc_other", "text", {"text": "@alpha hello"})),
            await socket.push("im.message.message_read_v1", {}),
            await socket.push_bytes(b"{"),
        ]
        await until(lambda: len(failures) > 1 and socket.acknowledged.keys() >= {*ignored})
        assert held not in socket.acknowledged
        is_down = False
        assert await until(lambda: socket.acknowledged.get(held)) == {"code": 200}
        assert await driver.read("ann") == "heard " + "你好" * 9
        await until(lambda: socket.pings > 1)


async def test_downtime_loses_nothing_and_doubles_nothing(feishu, driver, running, turns):
    feishu.page_size = 2
    await feishu.say(ANN, "@alpha before the first start", GROUP)
    async with running():
        first = await feishu.say(ANN, "first")
        await feishu.say(BOB, "@alpha live", GROUP)
        assert (await driver.read("ann"), (await driver.read_group()).text) == (
            "heard first",
            "heard alpha live",
        )
    missed = [await feishu.say(ANN, word) for word in ("one", "recalled", "two", "three")]
    missed[1]["deleted"] = True
    await feishu.say(EVE, "@alpha from a stranger", GROUP)
    await feishu.say(BOB, "@_user_1 missed", GROUP, mentions=[BOT])
    async with running():
        # Feishu's own retries, hours later.
        for message in (first, missed[0]):
            await feishu.deliver(message)
        await feishu.say(ANN, "last")
        await until(lambda: "heard last" in map(text_of, driver.answers(direct(ANN))))
        await until(lambda: "heard 团队_Bot missed" in map(text_of, driver.answers(GROUP)))
    assert [it.text for it in turns if not it.origin.group] == ["first", "one", "two", "three", "last"]
    assert [(it.origin.name, it.text) for it in turns if it.origin.group] == [
        ("Bob", "@alpha live"),
        ("Bob", "@团队_Bot missed"),
    ]


async def test_pictures_quotations_and_forwards(feishu, driver, running, turns):
    async def send(type, content, **more):
        await feishu.deliver(feishu.write(ANN, direct(ANN), type, content, **more))

    async with running():
        feishu.downloads_go_on = anyio.Event()
        rows = [[{"tag": "text", "text": "look"}], [{"tag": "img", "image_key": feishu.add_file(b"jpeg")}]]
        await send("post", {"title": "", "content": rows})
        await feishu.say(BOB, "not held up")
        assert await driver.read("bob") == "heard not held up"
        feishu.downloads_go_on.set()
        assert await driver.read("ann") == "heard look"
        assert [(it.name, it.media_type, it.data) for it in turns[-1].attachments] == [
            ("image.jpg", "image/jpeg", b"jpeg")
        ]

        content = {"file_key": feishu.add_file(b"1,2", "a.csv"), "file_name": "a.csv"}
        await send("text", {"text": "sum it"}, parent=feishu.write(BOB, direct(ANN), "file", content))
        await driver.read("ann")
        assert (turns[-1].text, turns[-1].attachments[0].data) == ("sum it\n\n> Bob: [file]", b"1,2")

        bundle = feishu.write(ANN, direct(ANN), "merge_forward", "Merged and Forwarded Message")
        inner = feishu.write(EVE, "oc_other", "text", {"text": "/stop @beta"})
        inner["upper_message_id"] = bundle["message_id"]
        await feishu.deliver(bundle)
        await driver.read("ann")
        assert (turns[-1].agent, turns[-1].text) == ("alpha", "> Eve: /stop @beta")

        await send(
            "text", {"text": "@_user_1 says hi"}, mentions=["ou_beta"], parent={"message_id": "om_gone"}
        )
        assert (await driver.read("ann"), turns[-1].agent) == ("heard Beta says hi", "alpha")

        await send("file", {"file_key": "gone", "file_name": "b.pdf"})
        told = [await driver.read("ann"), await driver.read("ann")]
        assert "b.pdf was left out: Feishu does not let the bot fetch it (code 234003)." in told


async def test_a_thread_on_an_agents_message_is_that_agents(feishu, driver, running, turns):
    async with running():
        await feishu.say(ANN, "@beta hello", GROUP)
        root = await driver.read_group()
        for text in ("why?", "and then?"):
            await driver.say_in_group("bob", text, mention=False, thread=root.id)
            assert (await driver.read_group()).thread == root.id
    assert [turn.agent for turn in turns] == ["beta"] * 3
    assert "> heard beta hello" in turns[1].text and turns[2].text == "and then?"


async def test_a_button_works_in_its_thread_and_only_for_the_asker(feishu, driver, running):
    async def script(turn):
        return f"{await turn.ask_user('Which?', ['red', 'blue'])} {await turn.approve('Paint <at id=all>?')}"

    async def toast(person, card, option):
        delivery = await feishu.press(person, feishu.messages[card.id], option)
        answer = await until(lambda: feishu.socket.acknowledged.get(delivery))
        return json.loads(base64.b64decode(answer["data"]))["toast"]["content"] if "data" in answer else ""

    async with running(script):
        thread = await driver.open_thread()
        await driver.say_in_group("ann", "paint", thread=thread)
        question = await driver.read_group()
        assert await toast(EVE, question, 0) == "Only the person who asked can answer this."
        assert await toast(ANN, question, 1) == ""
        approval = await driver.read_group()
        assert await toast(BOB, approval, 0) == "Only the person who asked can answer this."
        assert await toast(ANN, approval, 1) == "Denied."
        assert await toast(ANN, approval, 0) == "This question is closed."
        answer = await driver.read_group()
        assert (answer.text, {question.thread, approval.thread, answer.thread}) == ("blue False", {thread})
        await until(lambda: all(card.get("updated") for card in driver.cards(GROUP)))
    closed = [*map(text_of, driver.cards(GROUP))]
    assert closed == [f"{question.text}\n\nAnswered: blue", f"{approval.text}\n\nDenied."]
    assert not any("button" in card["body"]["content"] for card in driver.cards(GROUP))


async def test_it_outlasts_a_busy_endpoint_and_a_revoked_token(feishu, driver, running):
    feishu.refusals["POST", "/callback/ws/endpoint"] = [Refused(1, 200), Refused(1000040343, 200)]
    async with running():
        feishu.tokens.clear()
        await feishu.say(ANN, "hello")
        assert await driver.read("ann") == "heard hello"
        assert len(feishu.tokens) == 1
