"""DingTalk's own SDK against the stand-in. It runs in a process of its own, since it can't be cancelled."""

import json
import sys
from pathlib import Path

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from tests.dingtalk.fake import ANN, GROUP
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_the_official_sdk_connects_hears_acknowledges_downloads_and_uploads(dingtalk):
    script = Path(__file__).with_name("sdk_robot.py")
    command = [sys.executable, "-P", script, dingtalk.url, dingtalk.client_id, dingtalk.secret]
    # With no environment it has no proxy.
    async with await anyio.open_process(command, env={}, stderr=None) as robot:
        output = BufferedByteReceiveStream(robot.stdout)

        async def understood(message):
            id = await dingtalk.push(message)
            assert await until(lambda: dingtalk.acks.get(id)) == {"response": None}
            return json.loads(await output.receive_until(b"\n", 10_000))

        try:
            await until(lambda: dingtalk.sockets, 120)
            message = dingtalk.message(ANN, "你好", group=GROUP)
            heard = await understood(message)
            assert (heard["id"], heard["texts"]) == (message["msgId"], [" 你好"])
            assert heard["from"] == [ANN, "2", GROUP]

            ping = await dingtalk.push({"opaque": "abc"}, "ping", "SYSTEM")
            await until(lambda: ping in dingtalk.acks)
            await dingtalk.push({"reason": "connection is expired"}, "disconnect", "SYSTEM")
            await until(lambda: dingtalk.connections == 2)

            pieces = [{"text": "看"}, {"type": "picture", "downloadCode": dingtalk.hold(b"png", "image/png")}]
            heard = await understood(dingtalk.message(ANN, msgtype="richText", content={"richText": pieces}))
            assert heard["texts"] == ["看"]
            assert [dingtalk.uploads[id] for id in heard["uploads"]] == [b"png"]
            assert dingtalk.acks[ping] == {"opaque": "abc"}
        finally:
            robot.kill()
