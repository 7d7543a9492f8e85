"""Calls that leave a mesh over A2A, and come back."""

import anyio
import pytest

from agentmesh import Attachment, Reply
from agentmesh.builtin.a2a import A2A
from tests.serve.a2a.partner import TOKENS, answer, partner, serve, state
from tests.servers import free_port

pytestmark = pytest.mark.anyio


@pytest.fixture
def ring(make_mesh, mesh_name):
    """Two meshes, whose agents do nothing but ask each other."""

    def make(**first_limits):
        ports, turns = {"east": free_port(), "west": free_port()}, []

        async def relay(turn):
            turns.append(turn.agent)
            return await turn.ask("abroad", turn.text)

        def side(name, other, limits):
            mesh = make_mesh(name=f"{mesh_name}-{name}", **limits)
            mesh.agent(name)(relay)
            mesh.add(
                "abroad", A2A(url=f"http://127.0.0.1:{ports[other]}/agents/{other}", token=TOKENS["acme"])
            )
            serve(mesh, listen=f"127.0.0.1:{ports[name]}")
            return mesh

        return (
            side("east", "west", first_limits),
            side("west", "east", {"max_hops": 99, "max_turns": 99}),
            turns,
        )

    return make


@pytest.mark.parametrize("limit", ["max_hops", "max_turns"])
async def test_a_ring_through_two_meshes_stops_at_the_first_ones_limit(ring, limit):
    east, west, turns = ring(**{"max_hops": 50, "max_turns": 50, limit: 6})
    async with east, west:
        result = await east.ask("east", "go", timeout=60)
    assert (result.status, result.reason) == ("stopped", limit)
    assert turns == ["east", "west", "east"]  # And a turn of "abroad" after each.


async def test_what_rides_with_a_call_can_only_lower(make_mesh):
    mesh = make_mesh(max_hops=5, max_turns=7)
    mesh.agent("desk")(lambda turn: f"{turn.hops_left} {turn.turns_left}")
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:

        async def given(**left):
            return await acme.send("hi", metadata={"agentmesh": left})

        assert answer(await given(hopsLeft=1e30, turnsLeft=1000)) == answer(await given()) == "4 6"
        assert answer(await given(hopsLeft=2, turnsLeft=3)) == "1 2"
        assert answer(await given(turnsLeft=3)) == "4 2"
        none = await given(hopsLeft=0)
        assert (state(none), none.metadata["agentmesh"]["reason"]) == ("failed", "max_hops")


@pytest.mark.parametrize("name", ["abroad", "acme"])
async def test_a_ring_through_a_peer_that_drops_the_limits_stops_too(make_mesh, monkeypatch, name):
    monkeypatch.setattr("agentmesh.builtin.a2a.call.notes", type("", (), {"metadata": lambda **notes: {}}))
    mesh, port, hops = make_mesh(max_hops=6), free_port(), []

    @mesh.agent("desk")
    async def desk(turn):
        hops.append(turn.hops_left)
        return await turn.ask(name, "again")

    mesh.add(name, A2A(url=f"http://127.0.0.1:{port}/agents/desk", token=TOKENS["acme"]))
    serve(mesh, listen=f"127.0.0.1:{port}")
    async with mesh:
        result = await mesh.ask("desk", "go", timeout=60)
    assert (result.status, result.reason, hops) == ("stopped", "max_hops", [5, 3, 1])


@pytest.mark.parametrize(("has_way_out", "third"), [(True, "rejected"), (False, "completed")])
async def test_where_a_ring_could_close_late_each_partner_has_max_unprompted(make_mesh, has_way_out, third):
    mesh = make_mesh(max_unprompted=2)
    mesh.agent("desk")(lambda turn: "ok")
    mesh.add("abroad", A2A(url=f"http://127.0.0.1:{free_port()}"), enabled=has_way_out)
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme, partner(server, "desk", "bolt") as bolt:
        states = [state(await sender.send("hi")) for sender in (acme, acme, acme, bolt)]
    assert states == ["completed", "completed", third, "completed"]


async def test_questions_files_and_a_stop_cross_from_mesh_to_mesh(make_mesh, mesh_name):
    here, there = make_mesh(), make_mesh(name=f"{mesh_name}-there")
    began, stopped, asked = anyio.Event(), anyio.Event(), []

    @there.agent("tailor")
    async def tailor(turn):
        if turn.text == "hang":
            try:
                began.set()
                await anyio.sleep_forever()
            finally:
                stopped.set()
        return Reply(await turn.ask_user("Which colour?", ["red", "blue"]), turn.attachments)

    async def choose(question):
        asked.append((question.text, question.options))
        return "2"

    server, file = serve(there), Attachment("size.txt", b"XL")
    async with there:
        here.add("tailor", A2A(url=f"{server.url}/agents/tailor", token=TOKENS["acme"]))
        async with here:
            result = await here.ask("tailor", "a shirt", attachments=[file], on_question=choose)
            chain = await here.send("tailor", "hang")
            await began.wait()
            await here.stop(chain)
            await stopped.wait()
    assert (result.text, result.attachments, asked) == ("blue", (file,), [("Which colour?", ("red", "blue"))])
