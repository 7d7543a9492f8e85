"""The channel's process, or NATS, is killed at the worst moments."""

import subprocess
import sys

import anyio
import pytest

import agentmesh
from tests.servers import Server, free_port
from tests.telegram.fake import HangUp
from tests.telegram.fake_world import ANN
from tests.telegram.scene import Scene
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

NODE = """
import sys, anyio, agentmesh, agentmesh_telegram

async def main(nats, name, base_url, token):
    mesh = agentmesh.Mesh(nats=nats, name=name)
    mesh.add("bot", agentmesh_telegram.Telegram(token=token, base_url=base_url, allow=[42]), agent="alpha")
    async with mesh:
        await anyio.sleep_forever()

anyio.run(main, *sys.argv[1:])
"""
MOMENTS = {
    "before storing": lambda call: call.method == "getFile",
    "before confirming": lambda call: call.method == "getUpdates" and "offset" in call.parameters,
}


@pytest.mark.parametrize("moment", MOMENTS)
async def test_a_kill_leaves_one_turn(telegram, nats_url, mesh_name, moment):
    bot, heard = telegram.bot("alpha_bot"), []
    chat = telegram.direct(ANN, bot)
    command = [sys.executable, "-c", NODE, nats_url, mesh_name, telegram.url, bot.token]
    mesh = agentmesh.Mesh(nats=nats_url, name=mesh_name)

    @mesh.agent("alpha")
    async def alpha(turn):
        heard.append((turn.text, [file.data for file in turn.attachments]))
        return f"heard {turn.text}"

    def kill(call):
        if MOMENTS[moment](call):
            node.kill()
            raise HangUp

    telegram.before.append(kill)
    chat.say(ANN, photo=telegram.photo(b"cat"), caption="look")
    async with mesh:
        node = subprocess.Popen(command)
        try:
            await until(lambda: node.poll() is not None, 60)
            assert len(bot.queue) == 1
            telegram.before.clear()
            chat.say(ANN, "next")
            node = subprocess.Popen(command)
            await until(lambda: "heard next" in chat.texts, 120)
        finally:
            node.kill()
            node.wait()
    assert heard == [("look", [b"cat"]), ("next", [])]


@pytest.mark.parametrize("mode", ["polling", "webhook"])
async def test_nothing_is_confirmed_while_nats_is_down(telegram, tmp_path, caplog, mode):
    address = f"127.0.0.1:{free_port()}"
    keys = {"webhook_url": f"http://{address}", "webhook_listen": address} if mode == "webhook" else {}
    with Server(tmp_path) as server:
        scene = Scene(telegram, nats=server.url)
        async with scene.running(**keys), anyio.create_task_group() as tasks:
            server.kill()
            scene.direct.say(ANN, photo=telegram.photo(b"cat"), caption="hello")
            if mode == "webhook":
                tasks.start_soon(telegram.flush_webhook, scene.alpha_bot)
            await until(lambda: telegram.called("getFile") and "Can't reconnect to NATS" in caplog.text)
            assert len(scene.alpha_bot.queue) == 1
            await anyio.to_thread.run_sync(server.start)
            await until(lambda: not scene.alpha_bot.queue, 90)
            assert await scene.settled() == ["alpha heard hello"]
