"""Discord, Feishu, Slack and DingTalk in one mesh, set up with the commands as their READMEs say."""

import json
import os
import signal
import sys
from pathlib import Path

import anyio
import pytest

from tests.dingtalk import driver as dingtalk_driver
from tests.dingtalk import fake as dingtalk_fake
from tests.discord import driver as discord_driver
from tests.discord import fake as discord_fake
from tests.feishu import driver as feishu_driver
from tests.feishu import fake as feishu_fake
from tests.slack import driver as slack_driver
from tests.slack import fake as slack_fake
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

PROGRAM = Path(sys.executable).with_name("agentmesh")
AGENT = """
async def relay(turn):
    for place in turn.text.split():
        await turn.tools.call("post", {"to": place, "text": f"news from {turn.origin.channel}"})
    return turn.session_key
"""


async def test_init_doctor_a_first_answer_and_posts_from_each_chat_to_the_next(
    tmp_path, nats_url, mesh_name, monkeypatch
):
    async with (
        discord_fake.FakeDiscord().serving() as discord,
        feishu_fake.FakeFeishu().serving() as feishu,
        slack_fake.FakeSlack().serving() as slack,
        dingtalk_fake.FakeDingTalk().serving() as dingtalk,
    ):
        drivers = {
            "discord": discord_driver.Driver(discord),
            "feishu": feishu_driver.Driver(feishu, None, monkeypatch),
            "slack": slack_driver.Driver(slack),
            "dingtalk": dingtalk_driver.Driver(dingtalk),
        }
        # Ann, Bob and the group.
        ids = {
            "discord": (discord_fake.ANN["id"], discord_fake.BOB["id"], discord.group),
            "feishu": (feishu_fake.ANN, feishu_fake.BOB, feishu_fake.GROUP),
            "slack": (slack_fake.ANN, slack_fake.BOB, slack_fake.GROUP),
            "dingtalk": (dingtalk_fake.ANN, dingtalk_fake.BOB, dingtalk_fake.GROUP),
        }
        urls = {"discord": f"{discord.url}/api", "slack": f"{slack.url}/api", "dingtalk": dingtalk.url}
        variables = {
            "DISCORD_TOKEN": discord.token,
            "FEISHU_APP_ID": feishu.app_id,
            "FEISHU_APP_SECRET": feishu.secret,
            "FEISHU_BASE_URL": feishu.url,
            "SLACK_TOKEN": slack.token,
            "SLACK_APP_TOKEN": slack.app_token,
            "DINGTALK_CLIENT_ID": dingtalk.client_id,
            "DINGTALK_CLIENT_SECRET": dingtalk.secret,
        }
        places = {name: [f"{name}:{id}" for id in others] for name, (_, *others) in ids.items()}
        options = {"cwd": tmp_path, "env": {"HOME": str(tmp_path), "PATH": os.defpath}}

        await anyio.run_process([PROGRAM, "init", "--no-input", "--chat", ",".join(ids)], **options)
        written = (tmp_path / "mesh.toml").read_text()
        channels = written[written.index("[channels.") :].replace('"echo"', '"relay"')
        for ann, bob, group in ids.values():
            channels = channels.replace("allow = []", f"allow = {[ann, bob]}", 1)
            channels = channels.replace("groups = []", f"groups = {[group]}", 1)
        for name, url in urls.items():
            channels = channels.replace(f"[channels.{name}]", f"[channels.{name}]\nbase_url = '{url}'")
        (tmp_path / "mesh.toml").write_text(f"""
            mesh = {{ name = "{mesh_name}", session = "per-peer" }}
            http.listen = "127.0.0.1:0"
            nats.url = "{nats_url}"
            identities.ann = {[f"{name}:{ann}" for name, (ann, *_) in ids.items()]}
            [agents.relay]
            type = "python"
            handler = "relay:relay"
            may_post = {[place for each in places.values() for place in each]}
            {channels}""")
        (tmp_path / "relay.py").write_text(AGENT)
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        (tmp_path / ".env").chmod(0o600)

        report = (await anyio.run_process([PROGRAM, "doctor", "--json"], check=False, **options)).stdout
        findings = json.loads(report)["findings"]
        assert {each["subject"] for each in findings} >= {f"channels.{name}" for name in ids}
        assert [each for each in findings if each["level"] != "ok" and each["subject"] != "nats"] == []

        log, sessions = tmp_path / "up.log", set()
        with log.open("w") as output:
            mesh = await anyio.open_process([PROGRAM, "up", "-v"], stdout=output, stderr=output, **options)
        try:
            await until(lambda: "ready" in log.read_text(), 120)
            for here, there in zip(ids, [*ids][1:] + [*ids][:1], strict=True):
                await drivers[here].say("ann", " ".join(places[there]), 1)
                sessions.add(await drivers[here].read("ann"))
                posts = await drivers[there].read_posted("bob"), await drivers[there].read_group()
                assert [each.text for each in posts] == [f"news from {here}"] * 2
            mesh.send_signal(signal.SIGTERM)
            assert await mesh.wait() == 0
        finally:
            if mesh.returncode is None:
                mesh.kill()

    assert sessions == {"agent:relay:direct:ann"}
    shown = report.decode() + log.read_text()
    assert [key for fake in (discord, feishu, slack, dingtalk) for key in fake.keys if key in shown] == []
