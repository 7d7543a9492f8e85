"""A busy session keeps no other waiting. Nothing is timed: the others finish while it provably has not."""

import anyio
import pytest

from agentmesh import Mesh
from tests.faults.plan import lock_term
from tests.scripted import Gate, gather, script

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

BACKLOG = 5000
OTHERS = [f"peer{index}" for index in range(20)]


async def ask_the_others(mesh):
    results = await gather(*(mesh.ask("alpha", "other", peer=peer, timeout=60) for peer in OTHERS))
    assert [result.text for result in results] == ["other"] * len(OTHERS)


async def test_a_turn_of_many_lock_terms_runs_once_and_delays_no_other_session(nats_url, mesh_name):
    first, second = (Mesh(nats=nats_url, name=mesh_name) for _ in range(2))
    gate, seen = Gate("long"), []

    def answer(turn):
        seen.append(turn.text)
        return gate(turn) if turn.text == "long" else turn.text

    for mesh in (first, second):
        script(mesh, "alpha", answer)
    async with first, second:
        chains = [await first.send("alpha", text, peer="ann") for text in ("long", "next")]
        await gate.reached()
        for _ in range(4):
            await anyio.sleep(lock_term(cluster=False))
            await ask_the_others(first)
        gate.open()
        assert [(await first.result(chain)).text for chain in chains] == ["long", "next"]
    assert seen == ["long", *["other"] * 4 * len(OTHERS), "next"]


@pytest.mark.timeout(400)
async def test_a_backlog_of_thousands_delays_no_other_session(nats_url, mesh_name):
    mesh, gate = Mesh(nats=nats_url, name=mesh_name), Gate()
    # With so few slots, a session that held on to one, or took several, would show.
    turns = script(mesh, "alpha", gate, lambda turn: turn.text, concurrency=2)
    async with mesh:
        await mesh.send("alpha", "first", peer="ann")
        await gate.reached()
        for n in range(BACKLOG):
            last = await mesh.send("alpha", str(n), peer="ann")
        await ask_the_others(mesh)
        assert len(turns) == 1 + len(OTHERS)

        gate.open()
        await ask_the_others(mesh)
        overtaken = BACKLOG + 1 + 2 * len(OTHERS) - len(turns)
        assert (await mesh.result(last)).text == str(BACKLOG - 1)
    assert overtaken > 0.9 * BACKLOG
    assert [turn.text for turn in turns if turn.origin.peer == "ann"] == ["first", *map(str, range(BACKLOG))]
