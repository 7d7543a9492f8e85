import logging
from types import SimpleNamespace

import pytest

from agentmesh_discord import Discord
from tests.discord.driver import connector_for
from tests.discord.fake import MANAGE_WEBHOOKS, PERMISSIONS

pytestmark = pytest.mark.anyio

SEND, ADMINISTRATOR = 1 << 11, 1 << 3


@pytest.fixture
def problems(discord, clock):
    async def problems(**keys):
        findings = await connector_for(discord, clock, **keys).check(SimpleNamespace(log=logging.getLogger()))
        assert {method for method, _ in discord.calls} == {"GET"} and not discord.gateway.greetings
        return "\n".join(f"{it.level}: {it.message} {it.cure}" for it in findings if it.level != "ok")

    return problems


async def test_the_token_the_server_and_the_keys(discord, problems):
    assert await problems() == await problems(token=f" Bot {discord.token}\n") == ""
    assert await problems(base_url=f"{discord.url}/api/v10/") == ""
    assert (await problems(token="not.the.token")).startswith("error: The token is wrong or revoked. Press")
    assert "not an answer of its API" in await problems(base_url=discord.url)
    assert "hears nobody" in await problems(allow=[])
    assert f"Put its channel, {discord.group}," in await problems(groups=[discord.add_channel(discord.group)])
    assert f"permissions={PERMISSIONS}" in await problems(groups=[discord.guild])


async def test_the_intent_matters_only_with_groups(discord, problems):
    discord.flags = 0
    assert (await problems()).startswith("warning: The Message Content intent is off")
    assert await problems(groups=[]) == ""


async def test_permissions_come_from_roles_and_the_channels_exceptions(discord, problems):
    discord.permissions &= ~MANAGE_WEBHOOKS
    assert (await problems()).startswith(
        f"warning: In channel {discord.group}, @Mesh_Bot lacks: Manage Webhooks."
    )
    exceptions = discord.channels[discord.group]["permission_overwrites"] = []
    exceptions.append({"id": discord.guild, "allow": str(MANAGE_WEBHOOKS), "deny": str(SEND)})
    assert (await problems()).startswith(
        f"error: In channel {discord.group}, @Mesh_Bot lacks: Send Messages."
    )
    exceptions.insert(0, {"id": discord.role, "allow": str(SEND), "deny": "0"})
    assert await problems() == ""
    discord.permissions = ADMINISTRATOR
    assert await problems() == ""


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"token": "the-client-secret"}, "two dots"),
        ({"allow": ["ann#1234"]}, "Copy ID"),
        ({"groups": 42}, "Copy ID"),
    ],
)
def test_a_wrong_key_names_its_cure_and_no_secret(keys, words):
    with pytest.raises(ValueError, match=words) as raised:
        Discord(**{"token": "a.b.c"} | keys)
    assert "the-client-secret" not in str(raised.value)
