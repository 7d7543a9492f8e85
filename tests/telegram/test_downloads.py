"""A download that takes long holds up only the later messages of its own chat."""

import anyio
import httpx
import pytest

from agentmesh.channels.inbox import ChannelInbox
from agentmesh.connector import BusError
from agentmesh_telegram.intake import Intake
from tests.servers import free_port
from tests.telegram.fake_api import Methods
from tests.telegram.fake_world import ANN, BOB
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def may_download(monkeypatch):
    event, get_file = anyio.Event(), Methods.getFile

    async def slowly(self, file_id):
        await event.wait()
        return await get_file(self, file_id)

    monkeypatch.setattr(Methods, "getFile", slowly)
    return event


@pytest.fixture(params=["polling", "webhook"])
def keys(request):
    address = f"127.0.0.1:{free_port()}"
    return (
        {"webhook_url": f"http://{address}", "webhook_listen": address} if request.param == "webhook" else {}
    )


async def keep_pushing(bot, chat):
    """As Telegram does with a webhook: one chat's updates in order, whatever the other chats do."""
    async with httpx.AsyncClient(trust_env=False, timeout=60, verify=False) as client:
        while True:
            update, *_ = await until(
                lambda: bot.webhook and [u for u in bot.queue if u["message"]["chat"]["id"] == chat.id], 120
            )
            headers = {"X-Telegram-Bot-Api-Secret-Token": bot.webhook["secret"]}
            if (await client.post(bot.webhook["url"], json=update, headers=headers)).is_success:
                bot.queue.remove(update)


async def test_another_chats_stop_does_not_wait(scene, telegram, keys, may_download):
    bot, bobs, stopped = scene.alpha_bot, telegram.direct(BOB, scene.alpha_bot), anyio.Event()

    async def alpha(turn):
        if turn.text == "work":
            try:
                await anyio.sleep_forever()
            finally:
                stopped.set()

    scene.alpha = alpha
    async with scene.running(**keys), anyio.create_task_group() as tasks:
        for chat in (scene.direct, bobs) if keys else ():
            tasks.start_soon(keep_pushing, bot, chat)
        bobs.say(BOB, "work")
        await until(lambda: scene.turns)
        scene.direct.say(ANN, photo=telegram.photo(b"cat"), caption="look")
        scene.direct.say(ANN, "next")
        anns = bot.queue[-2:]
        await until(lambda: telegram.called("getFile"))
        bobs.say(BOB, "/stop")
        await until(stopped.is_set)
        assert scene.heard() == ["work"]
        assert bot.queue[:2] == anns
        may_download.set()
        await until(lambda: len(scene.turns) == 3 and not bot.queue)
        tasks.cancel_scope.cancel()
    assert scene.heard() == ["work", "look", "next"]
    assert [file.data for file in scene.turns[1].attachments] == [b"cat"]
    assert len(telegram.called("getFile")) == 1


@pytest.mark.parametrize("between", [0, 150])
async def test_a_restart_during_a_download_loses_nothing_and_doubles_nothing(
    scene, telegram, may_download, between
):
    """Telegram shows only 100 updates from the first that is unconfirmed, so beyond that they are stored."""
    bot, bobs = scene.alpha_bot, telegram.direct(BOB, scene.alpha_bot)
    scene.direct.say(ANN, photo=telegram.photo(b"cat"), caption="look")
    scene.direct.say(ANN, "next")
    for _ in range(between):
        telegram.force(bot, from_the_future={})
    bobs.say(BOB, "hello")
    async with scene.running():
        await until(lambda: bobs.texts)
        await until(lambda: len(bot.queue) == (0 if between else 3))
    may_download.set()
    for _ in range(2):
        async with scene.running():
            await scene.settled()
            await until(lambda: not bot.queue)
        assert scene.heard() == ["hello", "look", "next"]
    # The second restart finds nothing left to fetch.
    assert len(telegram.called("getFile")) <= 2


async def test_a_bus_error_after_a_download_costs_neither_the_message_nor_its_place(
    scene, telegram, monkeypatch
):
    submit, unconfirmed = ChannelInbox.submit, []

    async def failing_twice(self, message):
        if message.attachments and len(unconfirmed) < 2:
            unconfirmed.append(len(scene.alpha_bot.queue))
            raise BusError("NATS is away.")
        return await submit(self, message)

    monkeypatch.setattr(ChannelInbox, "submit", failing_twice)
    scene.direct.say(ANN, photo=telegram.photo(b"cat"), caption="look")
    scene.direct.say(ANN, "next")
    async with scene.running():
        await until(lambda: len(scene.turns) == 2)
    assert (scene.heard(), unconfirmed) == (["look", "next"], [2, 2])
    assert len(telegram.called("getFile")) == 1


async def test_a_download_that_ends_while_another_chat_is_served_lets_no_message_pass(
    scene, telegram, may_download, monkeypatch
):
    submit, download, downloaded = ChannelInbox.submit, Intake._download, anyio.Event()

    async def noted(self, *arguments):
        await download(self, *arguments)
        downloaded.set()

    async def bobs_takes_longer(self, message):
        if message.text == "from Bob":
            may_download.set()
            await downloaded.wait()
        return await submit(self, message)

    monkeypatch.setattr(Intake, "_download", noted)
    monkeypatch.setattr(ChannelInbox, "submit", bobs_takes_longer)
    scene.direct.say(ANN, photo=telegram.photo(b"cat"), caption="first")
    scene.direct.say(ANN, "second")
    telegram.direct(BOB, scene.alpha_bot).say(BOB, "from Bob")
    scene.direct.say(ANN, "third")
    async with scene.running():
        await until(lambda: len(scene.turns) == 4)
    assert [text for text in scene.heard() if text != "from Bob"] == ["first", "second", "third"]
