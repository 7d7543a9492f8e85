"""The stand-in against Feishu's official SDK, for all that crabline's server lacks."""

import base64
import json
from pathlib import Path

import anyio
import pytest

from agentmesh.kit.styled import Styled
from agentmesh_feishu import markup
from tests.feishu.fake import ANN, BOB, BOT, GROUP, SCOPES
from tests.real.cache import CACHE, require
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]

SDK = CACHE / "lark-oapi-1.7.5"


async def test_the_sdk_takes_it_for_feishu(feishu):
    require(SDK / "installed", "Feishu's SDK is not installed: run scripts/install-lark-sdk")
    contents = map(markup.dumped, (markup.post(Styled("hello")), markup.card("Sure?", {"Yes": "yes"})))
    command = [SDK / "bin/python", "-I", Path(__file__).with_name("sdk_bot.py")]
    command += [feishu.url, feishu.app_id, feishu.secret, *contents]
    root = feishu.write(BOB, GROUP, "text", {"text": "话题"})
    content = {"content": [[{"tag": "img", "image_key": feishu.add_file(b"jpeg")}]]}
    message = feishu.write(ANN, GROUP, "post", content, mentions=[BOT], parent=root, in_thread=True)

    async def acknowledgement(delivery):
        answer = await until(lambda: feishu.socket.acknowledged.get(delivery), 120)
        assert answer["code"] == 200, await bot.stdout.receive()
        return answer

    async with await anyio.open_process(command, stderr=None, env={}) as bot:
        try:
            # The SDK has 10,000 modules.
            await until(lambda: feishu.socket.pings or bot.returncode, 300)
            assert bot.returncode is None
            await acknowledgement(await feishu.deliver(message, pieces=3))
            seen, card = json.loads(await bot.stdout.receive()), feishu.shown[-1]
            pressed = await acknowledgement(await feishu.press(ANN, card, 0))
        finally:
            if bot.returncode is None:
                bot.kill()

    assert [feishu.files[key] for key in seen.pop("uploads")] == [("春.txt", b"text"), ("image", b"\x89PNG")]
    assert seen == {
        "mentions": [["@_user_1", BOT]],
        "in thread": True,
        "picture": "jpeg",
        "root": ["Bob", '{"text": "话题"}'],
        "history": [root["message_id"]],
        "scopes": [*SCOPES],
    }
    toast = {"type": "info", "content": f"{ANN} yes {card['message_id']}"}
    assert json.loads(base64.b64decode(pressed["data"])) == {"toast": toast}
