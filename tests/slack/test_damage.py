import pytest

from tests.kit.bots.damage import Listener, damaged
from tests.slack.driver import connector_for
from tests.slack.fake import ANN, GROUP

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_no_field_of_an_event_can_stop_the_bot_or_its_catching_up(slack, driver, clock, mesh, caplog):
    file = slack._hold("a.txt", b"a")

    def message():
        said = {"type": "message", "channel": GROUP, "user": ANN, "text": "@alpha hi", "files": [file]}
        return {"event": said | {"ts": slack.new_ts(), "thread_ts": thread}}

    def command():
        return {
            "command": "/mesh",
            "text": "x",
            "user_id": ANN,
            "channel_id": GROUP,
            "trigger_id": slack.new_ts(),
        }

    def press():
        where = {"user": {"id": ANN}, "channel": {"id": GROUP}, "message": {"ts": thread}}
        return {
            "type": "block_actions",
            "actions": [{"value": "option:0:q", "action_ts": slack.new_ts()}],
        } | where

    listener = Listener(mesh, connector_for(slack, clock), caplog)
    async with mesh:
        thread = await driver.open_thread()
        for kind, make in {"events_api": message, "slash_commands": command, "interactive": press}.items():
            for payload in damaged(make):
                await slack.send(kind, payload)
        await slack.say(ANN, GROUP, "@alpha after")
        await listener.hears("hi")
        await listener.hears("after")
        slack.cut()
        await slack.say(ANN, GROUP, "@alpha missed")
        await listener.hears("missed")
