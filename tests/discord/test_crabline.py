"""The connector against the Discord server of crabline, which others wrote."""

import json
from pathlib import Path

import httpx
import pytest

from agentmesh.connector import Attachment, Reply
from agentmesh_discord import Discord
from tests.discord.fake import ANN
from tests.real.crabline import crabline
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]


@pytest.fixture
def manifest(tmp_path):
    record = str(tmp_path / "calls.jsonl")
    with crabline("startDiscordServer", recorderPath=record, heartbeatIntervalMs=2000) as manifest:
        yield manifest


class People:
    """Ann, and the server's second bot, which can send files and read what ours has posted."""

    def __init__(self, client, manifest):
        self.client, self.manifest = client, manifest

    async def call(self, method, path, bot="botToken", **more):
        url, headers = self.manifest["endpoints"]["apiRoot"], {"Authorization": f"Bot {self.manifest[bot]}"}
        return (
            (await self.client.request(method, f"{url}/v10{path}", headers=headers, **more))
            .raise_for_status()
            .json()
        )

    async def say(self, text, **where):
        url, headers = (
            self.manifest["endpoints"]["adminInboundUrl"],
            {"X-Crabline-Admin-Token": self.manifest["adminToken"]},
        )
        body = {"content": text, "senderId": ANN["id"], **where}
        (await self.client.post(url, json=body, headers=headers)).raise_for_status()

    async def posts(self, channel):
        messages = await self.call("GET", f"/channels/{channel}/messages")
        return [each for each in reversed(messages) if each["author"]["id"] == self.manifest["botUserId"]]

    async def see(self, channel, *texts):
        async def are_shown():
            return [each["content"] for each in await self.posts(channel)] == [*texts]

        await until(are_shown)


async def test_direct_chats_groups_threads_drafts_files_and_downtime(manifest, make_mesh):
    group, guild = manifest["fixture"]["channelId"], manifest["fixture"]["guildId"]
    thread, mention = "135000000000000099", f"<@{manifest['botUserId']}>"

    def new_mesh():
        mesh = make_mesh()
        mesh.agent("alpha")(take_turn)
        mesh.agent("beta")(take_turn)
        keys = {"token": manifest["botToken"], "base_url": manifest["endpoints"]["apiRoot"], "groups": group}
        mesh.add(
            "bot", Discord(allow=ANN["id"], allow_bots=manifest["driverBotUserId"], **keys), agent="alpha"
        )
        return mesh

    async def take_turn(turn):
        if turn.text == "stream":
            for text in ("so", "so far"):
                await turn.progress(text)
                await people.see(direct, text)
        files = [Attachment(file.name, file.data[::-1]) for file in turn.attachments]
        return Reply(f"**{turn.text.split()[-1]}** it is", files)

    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        people = People(client, manifest)
        direct = (await people.call("POST", "/users/@me/channels", json={"recipient_id": ANN["id"]}))["id"]
        async with new_mesh():
            await until(lambda: "/messages" in calls_so_far(manifest))
            await people.say("stream", channelId=direct)
            await people.say(f"{mention} group", channelId=group, guildId=guild)
            await people.say("@beta thread", channelId=thread, parentChannelId=group, guildId=guild)
            await people.see(group, "**group** it is")
            # It has no webhooks, so the name opens the message.
            await people.see(thread, "**\\[beta]**\n**thread** it is")
            await people.see(direct, "**stream** it is")

            body = {"content": f"{mention} file", "attachments": [{"id": 0, "filename": "a.txt"}]}
            upload = {"data": {"payload_json": json.dumps(body)}, "files": {"files[0]": ("a.txt", b"abc")}}
            await people.call("POST", f"/channels/{group}/messages", "driverBotToken", **upload)
            await people.see(group, "**group** it is", "**file** it is", "")
            (file,) = (await people.posts(group))[-1]["attachments"]
            assert (await client.get(file["url"])).content == b"cba"
            commands = await people.call("GET", f"/applications/{manifest['applicationId']}/commands")
            assert "steer" in [command["name"] for command in commands]

        await people.say("meanwhile", channelId=direct)
        async with new_mesh():
            await people.see(direct, "**stream** it is", "**meanwhile** it is")


def calls_so_far(manifest):
    path = Path(manifest["recorderPath"])
    return path.read_text() if path.exists() else ""
