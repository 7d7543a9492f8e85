import subprocess
import sys

import anyio
import pytest

import agentmesh
from agentmesh.connector import COMMANDS
from tests.discord.fake import ANN, BOB, STRANGER, Refused
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

IDENTIFY, RESUME = 2, 6
NODE = """
import sys, anyio, agentmesh, agentmesh_discord

async def main(nats, name, url, token, *people):
    mesh = agentmesh.Mesh(nats=nats, name=name)
    mesh.add("bot", agentmesh_discord.Discord(token=token, base_url=url, allow=people), agent="alpha")
    async with mesh:
        await anyio.sleep_forever()

anyio.run(main, *sys.argv[1:])
"""


async def test_each_kind_of_break_loses_nothing_and_only_a_lost_session_costs_a_new_one(scene, discord):
    gateway = discord.gateway
    gateway.interval_ms = 400

    async def cut():
        gateway.cut()

    async def ask_to_reconnect():
        await gateway.sockets[0].send_json({"op": 7})

    async def fall_silent():
        before, gateway.is_mute = len(gateway.greetings), True
        await until(lambda: gateway.greetings[before:])
        gateway.is_mute = False

    async def lose_the_session():
        gateway.cut(resumable=False)

    breaks = (cut, ask_to_reconnect, fall_silent, lose_the_session)
    async with scene.running():
        await scene.settled()
        for count, happen in enumerate(breaks, 1):
            await happen()
            await discord.say(ANN, scene.direct, happen.__name__)
            assert await scene.settled() == [f"heard {each.__name__}" for each in breaks[:count]]
    assert gateway.greetings.count(IDENTIFY) == 2 and gateway.greetings.count(RESUME) >= 4
    assert any(gateway.beats)


async def test_after_downtime_it_reads_every_chat_but_nothing_from_before_its_first_start(scene, discord):
    await discord.say(ANN, scene.direct, "before its time")
    await anyio.sleep(0.002)  # An id counts milliseconds.
    async with scene.running():
        await discord.say(ANN, scene.direct, "first")
        await discord.say(STRANGER, discord.direct(STRANGER), "before I was allowed")
        await scene.settled()
    thread = discord.add_channel(parent=discord.group)
    for _ in range(150):
        await discord.say(BOB, discord.group, "", type=7)
    for channel in (scene.direct, discord.group, thread):
        await discord.say(ANN, channel, "@alpha meanwhile")
    async with scene.running(allow=[ANN["id"], STRANGER["id"]]):
        assert await scene.settled() == ["heard first", "heard alpha meanwhile"]
        assert await scene.settled(discord.group) == await scene.settled(thread) == ["heard alpha meanwhile"]
    assert len(scene.turns) == 4


async def test_a_kill_during_a_download_loses_nothing_though_another_chat_went_on(
    discord, driver, nats_url, mesh_name
):
    heard, mesh, hold = [], agentmesh.Mesh(nats=nats_url, name=mesh_name), anyio.Event()
    arguments = [nats_url, mesh_name, f"{discord.url}/api", discord.token, ANN["id"], BOB["id"]]

    @mesh.agent("alpha")
    async def alpha(turn):
        heard.append((turn.text, [file.data for file in turn.attachments]))

    async def hold_downloads(method, path):
        if path == "attachments":
            await hold.wait()

    discord.before = hold_downloads
    async with mesh:
        node = subprocess.Popen([sys.executable, "-c", NODE, *arguments])
        try:
            await driver.is_listening()
            await discord.say(ANN, driver.direct(), "look", files=[("cat.png", b"cat")])
            await discord.say(BOB, driver.direct("bob"), "meanwhile")
            await until(lambda: heard and ("GET", "attachments") in discord.calls)
            node.kill()
            node.wait()
            hold.set()
            await discord.say(ANN, driver.direct(), "next")
            node = subprocess.Popen([sys.executable, "-c", NODE, *arguments])
            await until(lambda: ("next", []) in heard, 120)
        finally:
            node.kill()
            node.wait()
    assert heard == [("meanwhile", []), ("look", [b"cat"]), ("next", [])]


async def test_what_is_said_while_it_catches_up_is_fetched_once(scene, discord):
    async def speak(method, path):
        if (method, path) == ("GET", f"channels/{scene.direct}/messages"):
            await discord.say(ANN, scene.direct, "look", files=[("cat.png", b"cat")])

    discord.before = speak
    async with scene.running():
        await until(lambda: scene.turns)
        assert await scene.settled() == ["heard look"]
    assert discord.calls.count(("GET", "attachments")) == 1


async def test_what_a_message_holds(scene, discord, caplog):
    other, bot = discord.add_channel(), discord.bot["id"]
    async with scene.running():
        await discord.say(ANN, other, f"<@{bot}> in a channel that is not listed")
        await discord.say(ANN, discord.group, f"`<@{bot}>` is how to call it")
        await discord.say(ANN, discord.group, f"<@&{discord.role}> by its role, for <@{BOB['id']}>")
        report = await discord.say(
            BOB, discord.group, "@nobody the report", files=[("report.txt", b"figures")]
        )
        await discord.say(ANN, discord.group, f"<@{bot}> check this", reply_to=report)
        await scene.settled(discord.group)
        forward = {"message": {"content": "/stop @beta", "attachments": []}}
        await discord.say(ANN, scene.direct, "", message_snapshots=[forward])
        await scene.settled()
    role, reply, forwarded = scene.turns
    assert role.text == "@Mesh_Bot by its role, for @bob" and role.origin.name == "Ann"
    assert "> bob: @nobody the report" in reply.text
    assert [file.data for file in reply.attachments] == [b"figures"]
    assert (forwarded.agent, forwarded.text) == ("alpha", "> /stop @beta")
    assert f"Ignored group {other}" in caplog.text


async def test_a_file_that_is_elsewhere_or_gone_is_left_out_and_its_sender_told(scene, discord):
    async with scene.running():
        discord.gateway.cut()
        message = await discord.say(ANN, scene.direct, "look", files=[("a.txt", b"a"), ("b.txt", b"b")])
        elsewhere, gone = message["attachments"]
        # This same server, under a name that is not the one in `base_url`.
        elsewhere["url"] = elsewhere["url"].replace("127.0.0.1", "localhost")
        gone["url"] += "0"
        notice, *_ = await until(lambda: [text for text in scene.texts() if text.startswith("a.txt")])
    assert "not on Discord's servers" in notice and "b.txt was left out: Discord no longer has it" in notice
    assert discord.calls.count(("GET", "attachments")) == 1


async def test_slash_commands(scene, discord):
    async def wait(turn):
        if "faster" not in turn.text:
            await anyio.sleep_forever()
        return "done faster"

    scene.script = wait
    async with scene.running():
        await discord.say(ANN, scene.direct, "work")
        await until(lambda: scene.turns and discord.commands)
        refused = await discord.command(STRANGER, discord.group, "stop", what="all")
        taken = await discord.command(ANN, scene.direct, "steer", text="faster")
        await until(lambda: "done faster" in scene.texts() and len(discord.callbacks) == 2)
        await discord.command(ANN, discord.group, "help")
        await until(lambda: "/steer" in "".join(scene.texts(discord.group)))
    assert [each["name"] for each in discord.commands] == [*COMMANDS]
    assert "does not hear you" in discord.callbacks[refused]["data"]["content"]
    assert discord.callbacks[taken]["data"]["content"] == "Got /steer."


async def test_without_the_intent_or_a_groups_history_it_still_serves(scene, discord, caplog):
    async def deny(method, path):
        if (method, path) == ("GET", f"channels/{discord.group}/messages"):
            raise Refused(403, 50001, "Missing Access")

    discord.flags, discord.before = 0, deny
    async with scene.running():
        assert await scene.settled(discord.group) == []
    assert "Message Content" in caplog.text and "Missing Access" in caplog.text


@pytest.mark.parametrize("trouble", ["revoked", "few sessions", "foreign gateway"])
async def test_it_starts_no_session_that_would_do_harm(scene, discord, caplog, trouble):
    async with scene.running():
        await scene.settled()
        if trouble == "revoked":
            discord.token, words = "a.new.token", "token is wrong or revoked"
        elif trouble == "few sessions":
            discord.sessions_left, words = 20, "nearly all of the sessions"
        else:
            discord.gateway_url = discord.gateway_url.replace("127.0.0.1", "localhost")
            words = "gets no token"
        discord.gateway.cut(resumable=False)
        await until(lambda: words in caplog.text)
    assert discord.gateway.greetings == [IDENTIFY, RESUME]
