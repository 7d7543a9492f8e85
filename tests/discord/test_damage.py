import pytest

from tests.discord.driver import connector_for
from tests.discord.fake import ANN
from tests.kit.bots.damage import Listener, damaged

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_no_field_of_an_event_can_stop_the_bot_or_its_catching_up(discord, driver, clock, mesh, caplog):
    person = {"id": ANN["id"], "username": "ann"}
    where = {"channel_id": discord.group, "guild_id": discord.guild}
    file = {"url": discord._hold(discord.group, "a.txt", b"a")["url"], "filename": "a.txt", "size": 1}

    def message():
        replied = {"author": person, "content": "a"}
        said = {"type": 0, "author": person, "content": "@alpha hi", "mentions": [person]}
        return {"id": discord.new_id(), **where, **said, "referenced_message": replied, "attachments": [file]}

    def interaction(type, **data):
        return lambda: (
            {"id": discord.new_id(), "token": "t", "type": type, "user": person, "data": data} | where
        )

    kinds = [
        ("MESSAGE_CREATE", message),
        ("INTERACTION_CREATE", interaction(2, name="steer", options=[{"value": "a"}])),
        ("INTERACTION_CREATE", interaction(3, custom_id="option:0:q")),
    ]

    listener = Listener(mesh, connector_for(discord, clock), caplog)
    async with mesh:
        await driver.is_listening()
        for name, make in kinds:
            for event in damaged(make):
                await discord.gateway.dispatch(name, event)
        await discord.say(ANN, discord.group, "@alpha after")
        await listener.hears("hi")
        await listener.hears("after")
        discord.gateway.cut(resumable=False)
        await discord.say(ANN, discord.group, "@alpha missed")
        await listener.hears("missed")
