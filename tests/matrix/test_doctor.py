import pytest

from tests.matrix.scene import connector_for
from tests.servers import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(900)]


async def findings(world, url, **keys):
    found = await connector_for(world, url, **keys).check(None)
    return [f"{each.level}: {each.message} {each.cure}" for each in found]


async def test_each_group_is_examined(world, relay):
    encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
    encrypted = world.ann.room(world.bot, initial_state=[encryption])
    muted = world.ann.room(world.bot, power_level_content_override={"events_default": 50})
    old = world.ann.room(world.bot)
    new = world.ann.call("POST", f"rooms/{old}/upgrade", {"new_version": "11"})["replacement_room"]
    expected = [
        f"ok: Signed in as {world.bot.id}",
        f"ok: {world.bot.id} is in room {world.group}",
        f"error: Room {encrypted} is encrypted",
        f"warning: {world.bot.id} may not post in room {muted}. Give it the power level 50",
        f"error: Room {old} was replaced. Put {new!r}",
        f"warning: {world.bot.id} is not in room {new}",
        "warning: `allow` is empty",
    ]
    found = await findings(world, relay.url, groups=[world.group, encrypted, muted, old, new], allow=[])
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


async def test_a_wrong_token_account_or_server_is_named(world, relay):
    (found,) = await findings(world, relay.url, token="syt_wrong")
    assert found.startswith("error: The token is wrong")
    assert "never hears its own account" in (await findings(world, relay.url, token=world.ann.token))[1]
    relay.before.append(lambda *_: (200, b"<html>Element</html>"))
    for url in (relay.url, f"http://127.0.0.1:{free_port()}"):
        (found,) = await findings(world, url)
        assert found.startswith(f"error: Matrix does not answer at {url}") and found.count("`base_url`") == 1
