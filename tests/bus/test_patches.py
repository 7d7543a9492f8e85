"""A chain's log grows with what happens in it, not with the square of that."""

import attrs
import pytest

from agentmesh.bus.patches import Patch
from agentmesh.bus.records.codec import Unreadable, decode
from agentmesh.node import salvage
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


def answer_to(task):
    return f"{task}:".ljust(2000, "x")


async def fan_out(make_mesh, name, tasks, way):
    """The lead and the worker are on two nodes, and a third process reads the result."""
    here, there, reader = (make_mesh(name=name, max_turns=1000) for _ in range(3))

    async def hand_out(turn):
        if way == "ask":
            answers = [await turn.ask("worker", str(task)) for task in range(tasks)]
            return "\n\n".join(f"[worker] {answer}" for answer in answers)
        for task in range(tasks):
            await turn.send("worker", str(task))
        return None

    script(here, "lead", hand_out, echo)
    script(there, "worker", lambda turn: answer_to(turn.text))
    async with here, there:
        await until(lambda: len(here.agents) == 2)
        result = await here.ask("lead", "go")
        async with reader:
            assert await reader.result(result.chain) == result
        assert result.text == "\n\n".join(f"[worker] {answer_to(task)}" for task in range(tasks))
        bus = here._services.bus
        sizes = [
            (await bus.streams.state(stream))["bytes"] for stream in (bus.layout.chains, bus.layout.files)
        ]
        log = [
            stored.data
            async for stored in bus.streams.scan(bus.layout.chains, bus.layout.chains.subject("*"))
        ]
    return sum(sizes) / tasks, log


@pytest.mark.slow
@pytest.mark.parametrize("way", ["send", "ask"])
async def test_an_answer_takes_as_many_bytes_among_200_tasks_as_among_20(make_mesh, mesh_name, way):
    (few, _), (many, _) = [await fan_out(make_mesh, f"{mesh_name}-{n}", n, way) for n in (20, 200)]
    print(f"bytes for each answer: {few:.0f}, {many:.0f}")
    assert few / 2 < many < 2 * few


async def test_patches_are_read_wherever_in_the_stream_the_log_now_lies(make_mesh, tmp_path):
    """Mending a damaged stream gives every entry another revision."""
    mesh, gate = make_mesh(max_turns=100), Gate()

    async def hand_out(turn):
        for task in range(40):
            await turn.send("worker", str(task))

    script(mesh, "lead", hand_out, "finished")
    script(mesh, "worker", gate)
    async with mesh:
        chain = await mesh.send("lead", "go")

        async def is_handed_out():
            return (await mesh.result(chain, timeout=0)).turns

        await until(is_handed_out)
        bus = mesh._services.bus
        before, _ = await bus.chains.head(chain)
        await salvage.rewrite(bus, bus.layout.chains, tmp_path / "copy")
        assert Patch.is_in((await bus.streams.last(bus.layout.chains, bus.layout.chains.subject(chain))).data)
        bus.chains._replays.clear()
        assert (await bus.chains.head(chain))[0] == before
        gate.open()
        assert (await mesh.result(chain)).text == "finished"


async def test_a_reader_that_knows_only_whole_entries_refuses_a_patch_by_name(make_mesh, mesh_name):
    _, log = await fan_out(make_mesh, mesh_name, 20, "send")
    patch = next(data for data in log if Patch.is_in(data))
    with pytest.raises(Unreadable, match=r"format 2.*Upgrade"):
        decode(attrs.make_class("Entry", ["chain"]), patch)
