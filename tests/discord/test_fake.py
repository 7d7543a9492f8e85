"""discord.py, which talks to the real Discord, does with the stand-in all that crabline's server lacks."""

import io

import anyio
import discord as library
import pytest
import yarl

from tests.discord.fake import ANN, PERMISSIONS
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
async def client(discord, monkeypatch):
    monkeypatch.setattr(library.http.Route, "BASE", f"{discord.url}/api/v10")
    monkeypatch.setattr(library.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", yarl.URL(discord.gateway_url))
    intents = library.Intents(guilds=True, messages=True, message_content=True)
    async with (
        anyio.create_task_group() as tasks,
        library.Client(intents=intents, guild_ready_timeout=0.1) as client,
    ):
        client.heard, client.interactions = [], []

        @client.event
        async def on_message(message):
            client.heard.append(message)

        @client.event
        async def on_interaction(interaction):
            client.interactions.append(interaction)

        tasks.start_soon(client.start, discord.token)
        await until(lambda: client.is_ready() and client.guilds and not client.guilds[0].unavailable)
        yield client


async def test_discord_py_agrees(discord, client):
    group = client.get_channel(int(discord.group))
    assert client.application.flags.gateway_message_content_limited
    wanted = ("view_channel", "send_messages", "attach_files", "read_message_history", "manage_webhooks")
    assert (
        library.Permissions(send_messages_in_threads=True, **dict.fromkeys(wanted, True)).value == PERMISSIONS
    )
    assert group.permissions_for(group.guild.me).manage_webhooks and group.guild.self_role.id == int(
        discord.role
    )

    # Replay.
    await discord.gateway.sockets[0].send_json({"op": 7, "d": None})
    discord.gateway.cut()
    await discord.say(ANN, discord.group, "missed", files=[("春.txt", b"spring")])
    (missed,) = await until(lambda: client.heard)
    assert discord.gateway.greetings == [2, 6]
    assert (missed.attachments[0].filename, await missed.attachments[0].read()) == ("春.txt", b"spring")

    # A nonce, a reply, and the order of history.
    first, second = [await missed.reply("once", nonce="n") for _ in range(2)]
    assert first.id == second.id and first.reference.resolved.content == "missed"
    start = library.Object(int(discord.group))
    assert [each.content async for each in group.history(after=start)] == ["missed", "once"]

    # A webhook, in a thread.
    thread = discord.add_channel(parent=discord.group)
    assert [each.id for each in await group.guild.active_threads()] == [int(thread)]
    await group.create_webhook(name="agentmesh")
    (hook,) = await group.webhooks()
    file, there = library.File(io.BytesIO(b"x"), "x.txt"), library.Object(int(thread))
    posted = await hook.send("as Bea", username="Bea", thread=there, file=file, wait=True)
    assert (posted.author.name, posted.webhook_id, posted.application_id) == ("Bea", hook.id, client.user.id)
    assert discord.messages[thread][0]["attachments"][0]["filename"] == "x.txt"

    # A button and a slash command.
    await group.send(
        "Sure?", view=library.ui.View().add_item(library.ui.Button(label="Yes", custom_id="yes"))
    )
    token = await discord.press(ANN, discord.messages[discord.group][-1], 0)
    await discord.command(ANN, discord.direct(ANN), "steer", text="faster")
    press, command = await until(lambda: len(client.interactions) == 2 and client.interactions)
    assert (press.user.name, press.data["custom_id"], press.message.content) == ("ann", "yes", "Sure?")
    assert (command.type, command.guild) == (library.InteractionType.application_command, None)
    await press.response.send_message("Noted.", ephemeral=True)
    assert (discord.callbacks[token]["type"], discord.callbacks[token]["data"]["flags"]) == (4, 64)

    # A rate limit.
    async def lift_after_one(method, path):
        discord.before = lift

    async def lift(method, path):
        discord.limited.clear()

    discord.limited.add(discord.group)
    discord.before, before = lift_after_one, len(discord.calls)
    assert (await group.send("later", silent=True)).flags.silent
    assert len(discord.calls) == before + 2
