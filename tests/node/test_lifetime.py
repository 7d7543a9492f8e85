"""``start`` and ``stop``, and a mesh.toml with stand-ins."""

import asyncio

import pytest

from agentmesh import ConfigError, Mesh, UsageError
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

FILE = """
[mesh]
max_hops = "${UNSET_HOPS}"

[nats]
url = "${UNSET_URL}"

[agents.claw]
type = "openclaw"
token = "${UNSET_TOKEN}"
workspace = "${UNSET_FOLDER}"
aliases = ["爪"]

[channels.family]
type = "telegram"
token = "${UNSET_BOT}"

[[routes]]
match = { channel = "telegram" }
agent = "claw"
"""


async def test_it_starts_and_stops_from_different_tasks_and_again(mesh):
    script(mesh, "alpha", echo)
    for text in ("one", "two"):
        await asyncio.create_task(mesh.start())
        with pytest.raises(UsageError, match="running already"):
            await mesh.start()
        assert (await mesh.ask("alpha", text)).text == text
        await asyncio.gather(mesh.stop(), mesh.stop())
        await mesh.stop()
        with pytest.raises(UsageError, match="not running"):
            await mesh.ask("alpha", text)


async def test_a_stop_of_chains_leaves_the_mesh_running(mesh):
    script(mesh, "alpha", Gate())
    await mesh.start()
    assert await mesh.stop(await mesh.send("alpha", "go")) == 1
    await mesh.send("alpha", "go")
    assert await mesh.stop(peer="local") == 1
    await mesh.stop()
    async with mesh:
        await mesh.send("alpha", "go")
        assert [await mesh.stop(), await mesh.stop()] == [1, 0]


async def test_running_turns_get_their_grace(make_mesh):
    script(mesh := make_mesh(shutdown_grace=60), "alpha", gate := Gate())
    await mesh.start()
    chain = await mesh.send("alpha", "go")
    await gate.reached()
    stopping = asyncio.create_task(mesh.stop())
    await until(lambda: not mesh._node.ready)
    gate.open()
    await stopping
    async with mesh:
        assert ((await mesh.result(chain)).text, gate.entered) == ("done", 1)


async def test_a_start_that_fails_raises_and_leaves_nothing(mesh):
    script(mesh, "alpha", echo, may_call=["alpha", "alhpa"])
    with pytest.raises(ConfigError, match="alhpa"):
        await mesh.start()
    with pytest.raises(UsageError, match="not running"):
        await mesh.stop()


async def test_a_bare_decorator_takes_the_functions_name_and_docstring(mesh):
    @mesh.agent
    def poet(turn):
        """Writes verse

        and more."""

    async with mesh:
        assert [(card.name, card.description) for card in mesh.agents] == [("poet", "Writes verse")]
    with pytest.raises(UsageError, match="needs a name"):
        mesh.agent(lambda turn: "")


@pytest.fixture
def from_file(tmp_path, nats_url, mesh_name):
    (path := tmp_path / "mesh.toml").write_text(FILE)
    return lambda **replace: Mesh.from_toml(path, replace=replace, nats=nats_url, name=mesh_name, max_hops=3)


async def test_stand_ins_keep_the_files_routes_and_sessions_and_need_no_variables(from_file):
    mesh = from_file(claw=lambda turn: f"{turn.session_key} {turn.hops_left}", family=(chat := TestChannel()))
    async with mesh:
        await chat.say("hi", peer=42)
        assert (await chat.wait_for())[0].text == "agent:claw:telegram:direct:42 2"
        assert (await mesh.ask("爪", "hi")).status == "completed"


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        ({"clow": echo}, "replace: there is no agent or channel 'clow'. Did you mean 'claw'"),
        ({"family": echo}, "'family' needs a channel's connector"),
        ({"claw": TestChannel()}, "'claw' needs a function"),
        ({"claw": "pong"}, "must be a function or a connector"),
        ({"claw": echo}, "UNSET_BOT is not set"),
    ],
    ids=range(5),
)
async def test_a_wrong_stand_in_is_named(from_file, replace, cause):
    with pytest.raises(UsageError, match=cause):
        from_file(**replace)
