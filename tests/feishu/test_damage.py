import json

import pytest

from tests.feishu.fake import ANN, BOT, GROUP
from tests.kit.bots.damage import Listener, damaged
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_no_field_of_an_event_can_stop_the_bot_or_its_catching_up(feishu, driver, mesh, caplog):
    root = feishu.write(ANN, GROUP, "text", {"text": "a topic"})

    post = {"content": [[{"tag": "at", "user_id": BOT}, {"text": " hi"}, {"tag": "img", "image_key": "key"}]]}

    def message(content=post):
        written = feishu.write(ANN, GROUP, "post", {}, mentions=[BOT], parent=root, in_thread=True)
        return feishu.event_of(written | {"body": {"content": json.dumps(content)}})

    def press():
        return {"operator": {"open_id": ANN}, "action": {"value": {"choice": "option:0:q", "card": "key"}}}

    async def push(type, event):
        whole = {"header": {"event_id": "e", "event_type": type}, "event": event}
        await feishu.socket.push_bytes(json.dumps(whole).encode())

    listener = Listener(mesh, driver.connector(), caplog)
    async with mesh:
        await until(lambda: feishu.socket.connections)
        for event in [*damaged(message), *map(message, damaged(post.copy))]:
            await push("im.message.receive_v1", event)
        for event in damaged(press):
            await push("card.action.trigger", event)
        await feishu.say(ANN, "@alpha after", GROUP)
        await listener.hears("hi")
        await listener.hears("after")
        feishu.socket.cut()
        await feishu.say(ANN, "@alpha missed", GROUP)
        await listener.hears("missed")
