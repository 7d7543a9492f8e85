"""examples/telegram-group, with real OpenClaw behind one bot and real Hermes behind the other."""

import json
from pathlib import Path

import pytest

import agentmesh
from tests.real.hermes import hermes_command, make_home
from tests.real.model import ScriptedModel
from tests.real.openclaw import Gateway
from tests.telegram.fake_world import ANN
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(600)]

EXAMPLE = Path(__file__).parents[2] / "examples" / "telegram-group" / "mesh.toml"
TASK, RESULT = "@hermes look up the height of the tower", "It is 330 m tall."
REPLY = "Hermes found it: 330 m. Thanks, @hermes!"


@pytest.fixture
def claw_model():
    with ScriptedModel(lambda request: REPLY if RESULT in request.last_user else TASK) as model:
        yield model


@pytest.fixture
def hermes_model():
    with ScriptedModel(lambda request: RESULT) as model:
        yield model


@pytest.fixture
def gateway(tmp_path, claw_model):
    with Gateway(tmp_path / "openclaw", claw_model.url) as gateway:
        yield gateway


def local_copy(folder, telegram, hermes_home):
    """The example, with the fake for Telegram and the tests' Hermes."""
    text = EXAMPLE.read_text()
    hermes = {"command": hermes_command(), "home": str(hermes_home), "env.HOME": str(hermes_home)}
    for kind, count, keys in [("telegram", 2, {"base_url": telegram.url}), ("hermes-acp", 1, hermes)]:
        line = f'type = "{kind}"\n'
        assert text.count(line) == count
        text = text.replace(line, line + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()))
    (folder / "mesh.toml").write_text(text)
    return folder / "mesh.toml"


async def test_one_bot_delegates_to_the_other_and_then_the_group_is_quiet(
    gateway, claw_model, hermes_model, telegram, tmp_path, monkeypatch
):
    bots = [telegram.bot(name, bot_to_bot=True) for name in ("claw_bot", "hermes_bot")]
    group = telegram.group(*bots, admins=bots)
    variables = {
        "OPENCLAW_URL": gateway.url,
        "OPENCLAW_TOKEN": gateway.token,
        "CLAW_BOT_TOKEN": bots[0].token,
        "HERMES_BOT_TOKEN": bots[1].token,
        "TELEGRAM_USER": str(ANN["id"]),
        "TELEGRAM_GROUP": str(group.id),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    path = local_copy(tmp_path, telegram, make_home(tmp_path / "hermes", hermes_model.url))

    async with agentmesh.Mesh.from_toml(path) as mesh, mesh.events() as events:
        await until(lambda: all(bot.poller for bot in bots))
        group.say(ANN, "@claw_bot how tall is the tower?")
        await until(lambda: REPLY in group.texts, 300)
        chain = await anext(event.chain async for event in events if event.chain)
        result = await mesh.result(chain, timeout=60)
        # Each bot has been handed the other's posts, and has dealt with them.
        await until(lambda: not any(bot.queue for bot in bots))

    assert (result.status, result.turns) == ("completed", 3)
    assert [(post.sender["username"], post.text) for post in group.answers] == [
        ("claw_bot", f"[claw → hermes]\n{TASK}"),
        ("hermes_bot", RESULT),
        ("claw_bot", REPLY),
    ]
    assert (len(claw_model.requests), len(hermes_model.requests)) == (2, 1)
    assert "look up the height of the tower" in hermes_model.requests[0].last_user
    prompts = json.dumps([request.body for request in claw_model.requests + hermes_model.requests])
    assert not [bot.username for bot in bots if bot.token in prompts]
