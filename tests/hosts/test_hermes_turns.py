"""In a linked home, a mesh turn has one set of tools, and its calls belong to its own chain."""

import re
import threading

import anyio
import pytest

from tests.hosts.hermes_world import GROUP, MAX_HOPS, PATIENCE, World, someone, tool
from tests.real.model import Call, Hang

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(3 * PATIENCE)]


def asking_together(count):
    """Each turn asks the witness, but none before all are about to."""
    everyone, arrived = threading.Event(), []

    def script(request):
        if request.tool_results:
            return request.tool_results[-1]
        arrived.append(request)
        if len(arrived) >= count:
            everyone.set()
        person = re.search(r"user-\w+", request.last_user)[0]
        return Hang(everyone, then=tool(request, "ask_agent", agent="witness", text=person))

    return script


def assert_exact(world, peer, result):
    assert re.findall("<<(.*?)>>", result.text) == [peer], result
    [turn] = [turn for turn in world.witnessed if turn.text == peer]
    assert (turn.chain, turn.hops_left) == (result.chain, MAX_HOPS - 2)


@pytest.mark.parametrize(
    ("type", "websocket", "count"),
    [
        ("hermes-ws", True, 6),
        ("hermes-cli", True, 2),
        ("hermes-acp", True, 2),
        ("hermes-cli", False, 2),
        ("hermes-acp", False, 2),
    ],
)
async def test_each_of_many_sessions_calls_in_its_own_chain(tmp_path, type, websocket, count):
    async def ask(peer):
        assert_exact(world, peer, await world.mesh.ask("hermes", peer, peer=peer, timeout=PATIENCE))

    with World(tmp_path, websocket=websocket) as world:
        world.add_hermes("hermes", type).model.script = asking_together(count)
        async with world.up(), anyio.create_task_group() as tasks:
            for _ in range(count):
                tasks.start_soon(ask, someone())


async def test_the_shell_of_a_cli_turn_keeps_the_turns_token(tmp_path):
    peer = someone()
    with World(tmp_path) as world:
        hermes = world.add_hermes("hermes", "hermes-cli")
        command = re.search(r"(?m)^(.*) dispatch ", (hermes.home / "skills/agentmesh/SKILL.md").read_text())[
            1
        ]
        ask = Call("terminal", {"command": f"{command} ask witness {peer}"})
        hermes.model.script = lambda request: request.tool_results[-1] if request.tool_results else ask
        async with world.up():
            assert_exact(world, peer, await world.mesh.ask("hermes", "Go", peer=peer, timeout=PATIENCE))


async def test_the_plugin_asks_the_person_who_began_the_chain(tmp_path):
    async def on_question(question):
        return question.options[1]

    def script(request):
        return "".join(request.tool_results) or tool(
            request, "ask_user", question="Which?", options=["a", "teal"]
        )

    with World(tmp_path) as world:
        world.add_hermes("hermes", "hermes-cli").model.script = script
        async with world.up():
            result = await world.mesh.ask("hermes", "Go", on_question=on_question, timeout=PATIENCE)
    assert result.text == "teal"


async def test_with_no_websocket_channel_hermes_on_its_own_calls_by_mcp(tmp_path):
    with World(tmp_path, websocket=False) as world:
        hermes = world.add_hermes("hermes", "hermes-acp")
        hermes.model.script = asking_together(1)
        async with world.up():
            assert "<<" in await hermes.run("chat", "-Q", f"--query={someone()}")
        assert [turn.origin.account for turn in world.witnessed] == ["hermes"]


async def test_hermes_send_reaches_the_chat_that_is_its_home_channel(tmp_path):
    home = {"platform": "agentmesh", "chat_id": f"family:{GROUP}"}
    with World(tmp_path) as world:
        hermes = world.add_hermes(
            "hermes", "hermes-cli", {"platforms": {"agentmesh": {"home_channel": home}}}
        )
        async with world.up():
            await hermes.run("send", "--to", "agentmesh", "The backup is done")
            refusal = await hermes.run("send", "--to", "agentmesh:witness", "Hello", check=False)
            [seen] = await world.group_saw()
    assert seen.endswith("The backup is done")
    assert "Could not resolve" in refusal
