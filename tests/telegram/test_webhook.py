import socket

import anyio
import httpx
import pytest

from tests.servers import free_port
from tests.telegram.fake import BadGateway
from tests.telegram.fake_world import ANN
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def keys():
    address = f"127.0.0.1:{free_port()}"
    return {"webhook_url": f"http://{address}/hook", "webhook_listen": address}


async def test_only_updates_with_the_secret_and_within_the_limit_are_taken(scene, telegram, keys):
    async with scene.running(**keys), httpx.AsyncClient(trust_env=False, timeout=30) as client:
        hook = await until(lambda: scene.alpha_bot.webhook)

        async def status(secret=hook["secret"], **body):
            headers = {"X-Telegram-Bot-Api-Secret-Token": secret} if secret else {}
            return (await client.post(hook["url"], headers=headers, **body)).status_code

        scene.direct.say(ANN, "forged")
        forged = scene.alpha_bot.queue.pop()
        assert [await status(secret, json=forged) for secret in (None, "wrong", b"\xe9")] == [403] * 3
        assert await status(json=forged | {"padding": "x" * 2**20}) == 413
        for junk in (b"", b"\xff", b"[]", b"[" * 10**5, b'{"update_id": 1, "message": 3}'):
            assert await status(content=junk) == 200
        scene.direct.say(ANN, "real")
        assert [await status(json=scene.alpha_bot.queue[0]) for _ in range(2)] == [200] * 2
        assert await scene.settled() == ["alpha heard real"]
    assert telegram.called("getUpdates") == []


async def test_confirmed_pieces_of_an_album_survive_a_restart(scene, telegram, keys):
    async def push(data, **fields):
        await until(lambda: scene.alpha_bot.webhook)
        scene.direct.say(ANN, photo=telegram.photo(data), media_group_id="album", **fields)
        assert await telegram.flush_webhook(scene.alpha_bot) == 200

    telegram.clock.freeze()
    async with scene.running(**keys):
        await push(b"one", caption="compare")
        await push(b"two")
    assert scene.turns == []
    async with scene.running(**keys):
        await push(b"three")
        telegram.clock.thaw()
        await until(lambda: scene.turns)
        assert await scene.settled() == ["alpha heard compare"]
    assert [file.data for file in scene.turns[0].attachments] == [b"one", b"two", b"three"]


async def test_a_taken_port_is_named_and_is_used_as_soon_as_it_is_free(scene, telegram, keys, caplog):
    with socket.create_server(("127.0.0.1", int(keys["webhook_listen"].split(":")[1]))) as other:
        async with scene.running(listening=False, **keys):
            await until(lambda: "Give each bot its own `webhook_listen`" in caplog.text)
            assert scene.alpha_bot.webhook is None
            other.close()
            await until(lambda: scene.alpha_bot.webhook)
            assert await scene.settled() == []
    # A new start would have come only after a minute.
    assert len(telegram.called("getMe")) == 1


async def test_an_update_that_a_shutdown_cuts_off_is_refused_and_comes_again(scene, telegram, keys):
    statuses = []

    async def push():
        statuses.append(await telegram.flush_webhook(scene.alpha_bot))

    # The download fails, and its next try waits for a clock that stands still.
    telegram.fail("getFile", BadGateway())
    telegram.clock.freeze()
    scene.direct.say(ANN, photo=telegram.photo(b"cat"), caption="look")
    async with anyio.create_task_group() as tasks, scene.running(**keys):
        tasks.start_soon(push)
        await until(lambda: telegram.called("getFile"))
    assert statuses == [503]
    telegram.clock.thaw()
    async with scene.running(**keys):
        assert await scene.settled() == ["alpha heard look"]
