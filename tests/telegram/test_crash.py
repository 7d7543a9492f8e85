"""The channel runs in a process of its own, which is killed at the worst moments."""

import subprocess
import sys

import pytest

import agentmesh
from tests.telegram.fake import HangUp
from tests.telegram.fake_world import ANN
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
