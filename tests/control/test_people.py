import re

import anyio
import pytest
from anyio import to_thread

from agentmesh.cli import people
from agentmesh.routing.directory import ChannelCard
from tests.cli.meshes import agent
from tests.cli.rig import Rig
from tests.telegram.conftest import telegram  # noqa: F401
from tests.telegram.fake_world import STRANGER
from tests.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


@pytest.mark.parametrize(
    ("channel", "username", "expected"),
    [("matrix", "bot", "@bot:example.org"), ("telegram", "", "the bot"), ("not-installed", "bot", "bot")],
)
def test_an_invitation_names_the_bot_as_its_platform_does(channel, username, expected):
    card = ChannelCard(name="chat", channel=channel, username=username, self_id="@bot:example.org")
    assert people._way_in(card, "CODE") == (expected, None)


async def test_a_person_is_invited_listed_and_removed(tmp_path, telegram):  # noqa: F811
    bot = telegram.bot("alpha_bot")
    keys = f'token = "{bot.token}"\nbase_url = "{telegram.url}"\nagent = "echo"\nallow = [42]\n'
    rig = Rig(tmp_path, f'{agent("echo", session="main")}[channels.family]\ntype = "telegram"\n{keys}')
    chat, id = telegram.direct(STRANGER, bot), str(STRANGER["id"])

    def wait(condition):
        anyio.from_thread.run(until, condition, 60)

    def say(text):
        anyio.from_thread.run_sync(chat.say, STRANGER, text)

    def story():
        with rig.up() as node:
            wait(lambda: telegram.called("getUpdates"))
            invited = rig.run("invite", "family", "--name", "\x1b[2JEve")
            code = invited.stdout.strip()
            assert f"https://t.me/alpha_bot?start={code}" in invited.stderr
            assert 'echo: with session = "main"' in invited.stderr
            say(f"/start {code}")
            wait(lambda: chat.texts)
            rig.json("invite", "family", "--expires", "2d")
            listed = rig.run("people")
            assert re.fullmatch(
                rf"CHANNEL.*\nfamily +42 +in mesh.toml\nfamily +{id} +\\x1b\[2JEve +joined .*\n"
                r"family +[0-9a-f]{8} +invited, until .*\n",
                listed.stdout,
            )
            assert all(words in listed.stderr for words in ("`allow`", "people remove", "revoke"))
            refused = rig.run("invite", "family", env={"AGENTMESH_TOKEN": "any"}, expect=2)
            assert "An agent can't invite" in refused.stderr
            assert rig.run("people", "remove", "family", id).stdout == "Removed from family.\n"
            say("hello")
            node.wait_for(f"Ignored user {id}")
        assert len(chat.texts) == 1 and code not in node.log
        files = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
        assert any(b"guests" in data for data in files) and not any(code.encode() in data for data in files)

    await to_thread.run_sync(story)
