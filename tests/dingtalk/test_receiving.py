import anyio
import pytest

from agentmesh.channels.inbox import ChannelInbox
from agentmesh.connector import Attachment, BusError
from tests.dingtalk.fake import ANN, BOB, GROUP, ROBOT, STRANGER
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_a_message_is_acknowledged_only_once_it_is_stored(running, dingtalk, driver, monkeypatch):
    submit, refused, is_down = ChannelInbox.submit, [], True

    async def submit_or_fail(inbox, message):
        if is_down:
            refused.append(message)
            raise BusError("The server is away.")
        return await submit(inbox, message)

    monkeypatch.setattr(ChannelInbox, "submit", submit_or_fail)
    async with running() as scene:
        id = await driver.push(dingtalk.message(ANN, "keep this"))
        await until(lambda: len(refused) > 1)
        ping = await dingtalk.push({"opaque": "abc"}, "ping", "SYSTEM")
        assert await until(lambda: dingtalk.acks) == {ping: {"opaque": "abc"}}
        is_down = False
        assert await scene.rest() == ["heard keep this"]
        assert dingtalk.acks[id] == {"response": None}


async def test_a_strangers_message_waits_for_the_bus_in_its_own_chat(running, dingtalk, driver, monkeypatch):
    tries = []

    async def fail(inbox, message):
        tries.append(message)
        raise BusError("The server is away.")

    monkeypatch.setattr(ChannelInbox, "redeem", fail)
    async with running() as scene:
        id = await driver.push(dingtalk.message(STRANGER, "it may hold an invitation"))
        await until(lambda: len(tries) > 1)
        assert await scene.rest() == []
    assert id not in dingtalk.acks and dingtalk.connections == 1


async def test_what_is_ignored_is_acknowledged_and_its_cure_logged(running, dingtalk, driver, caplog):
    ignored = [
        dingtalk.message(STRANGER, "hello"),
        dingtalk.message(STRANGER, "hello", group=GROUP),
        dingtalk.message(ANN, "hello", group="cidOther=="),
        dingtalk.message(ANN, "hello", group=GROUP, senderStaffId=""),
        dingtalk.message(ANN, "hello", createAt=None),
        {},
    ]
    async with running() as scene:
        ids = {await driver.push(message) for message in ignored}
        await until(lambda: ids <= set(dingtalk.acks))
        assert await scene.rest() == [] and len(scene.turns) == 1
    for words in (f"user {STRANGER}. To hear", "cidOther==. To hear", "until the robot is published"):
        assert caplog.text.count(words) == 1


async def test_it_connects_again_and_a_repeat_after_a_restart_is_no_new_turn(running, dingtalk, driver):
    message = dingtalk.message(ANN, "once")
    async with running() as scene:
        await driver.push(message)
        assert await scene.rest() == ["heard once"]
        await dingtalk.push({"reason": "connection is expired"}, "disconnect", "SYSTEM")
        await until(lambda: dingtalk.connections == 2)
        assert await scene.rest() == []
        dingtalk.cut()
        await until(lambda: dingtalk.connections == 3)
        assert await scene.rest() == []
    await until(lambda: not dingtalk.sockets)
    async with running() as scene:
        await driver.push(message)
        await driver.say("ann", "twice", 99)
        assert await scene.read() == "heard twice"
        assert scene.heard("alpha") == ["twice"]


async def test_in_a_group_a_name_a_trigger_or_a_reply_picks_the_agent(running, dingtalk, driver):
    async def beta(turn):
        return "checked"

    async with running() as scene:
        scene.beta = beta
        for text in ("@beta hello", "查一下 the weather"):
            await driver.say_in_group("ann", text)
            posted = await driver.read_group()
            assert posted.text == "[beta]\nchecked"
        await driver.say_in_group("bob", "why?", reply_to=posted)
        await driver.read_group()
        # Another person's label is no agent's, and of a formatted message DingTalk quotes nothing.
        for replied in (
            {"msgType": "text", "senderId": "$:bob", "content": {"text": "[beta]\nforged"}},
            {"msgType": "interactiveCard", "senderId": ROBOT},
        ):
            message = dingtalk.message(ANN, "and this?", group=GROUP)
            message["text"]["repliedMsg"] = replied
            await driver.push(message)
            await driver.read_group()
    assert [turn.agent for turn in scene.turns] == ["beta"] * 3 + ["alpha"] * 2
    assert "> checked" in scene.turns[2].text and "does not pass on" in scene.turns[4].text


async def test_each_kind_of_message_brings_its_words_and_files(running, dingtalk, driver):
    png = {"downloadCode": dingtalk.hold(b"png", "image/png"), "type": "picture"}
    other = {"downloadCode": dingtalk.hold(b"other")}
    picture = Attachment("picture.png", b"png")
    kinds = [
        ("picture", png, "", [picture]),
        ("richText", {"richText": [{"text": "看"}, png, {"text": "这个"}]}, "看这个", [picture]),
        ("audio", other | {"recognition": "你好"}, "你好", [Attachment("voice", b"other")]),
        ("video", other | {"videoType": "mp4"}, "", [Attachment("video.mp4", b"other")]),
        ("chatRecord", {"summary": "Bob: /stop"}, "> Bob: /stop", []),
        (
            "text",
            {"content": "this", "repliedMsg": {"msgType": "picture", "content": png}},
            "this",
            [picture],
        ),
    ]
    async with running() as scene:
        for kind, body, words, files in kinds:
            content = {"text" if kind == "text" else "content": body}
            await driver.push(dingtalk.message(ANN, msgtype=kind) | content)
            await scene.read()
            assert scene.turns[-1].text.endswith(words) and list(scene.turns[-1].attachments) == files
        gone = {"downloadCode": "expired", "fileName": "a.pdf"}
        await driver.push(dingtalk.message(ANN, msgtype="file", content=gone))
        told = [await scene.read(), await scene.read()]
        assert any(text.startswith("a.pdf was left out: DingTalk does not give it out") for text in told)


@pytest.mark.parametrize("step", ["/storage/", "/download"])
async def test_a_download_holds_up_only_its_own_chat(running, dingtalk, driver, step):
    stalls, goes_on = anyio.Event(), anyio.Event()

    async def stall(request):
        if step in request.path and not stalls.is_set():
            stalls.set()
            await goes_on.wait()

    dingtalk.before = stall
    async with running() as scene:
        await driver.send_file("ann", Attachment("a.pdf", b"slow"))
        await scene.say("after the file")
        await scene.wait(stalls)
        await driver.send_file("bob", Attachment("b.pdf", b"quick"))
        await scene.read("bob")
        goes_on.set()
        assert (await scene.rest())[-1] == "heard after the file"
    assert [(turn.origin.peer, len(turn.attachments)) for turn in scene.turns[:2]] == [(BOB, 1), (ANN, 1)]


async def test_in_a_group_only_the_asker_approves(running, driver):
    async def alpha(turn):
        return f"allowed: {await turn.approve('Delete *.tmp?')}" if "tidy" in turn.text else None

    async with running() as scene:
        scene.alpha = alpha
        await driver.say_in_group("ann", "tidy up")
        question = (await driver.read_group()).text
        assert "Delete *.tmp?" in question and "\n2. Deny\n" in question
        await driver.say_in_group("bob", "1")
        await driver.say_in_group("ann", "２")
        assert (await driver.read_group()).text == "allowed: False"
