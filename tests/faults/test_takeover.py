"""One fault at a time, to real processes whose turns wait at a gate."""

import os
import signal
from contextlib import ExitStack

import pytest
from anyio import to_thread

from agentmesh import connect
from tests.faults.channel import say, service_beside
from tests.faults.plan import Tag
from tests.faults.record import Record
from tests.faults.stage import Node
from tests.servers import Server, freeze
from tests.waiting import until

pytestmark = pytest.mark.anyio

PATIENCE = 90
TOML = """
[http]
listen = "127.0.0.1:0"
[agents.front]
type = "python"
handler = "tests.faults.puppets:front"
[agents.helper]
type = "python"
handler = "tests.faults.puppets:helper"
[channels.chat]
type = "recorded-chat"
agent = "front"
"""


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path / "record.jsonl")


@pytest.fixture
def make_node(tmp_path, record):
    with ExitStack() as stack:

        def make(name, more=""):
            node = Node(name, tmp_path / name, TOML + more, record)
            stack.callback(node.kill)
            return node

        yield make


@pytest.fixture
async def lone(make_node):
    """A node with the embedded server."""
    node = make_node("a")
    await node.start()
    return node


@pytest.fixture
async def replicas(tmp_path, make_node):
    """A client, a node that runs, and its replica, which has not been started."""
    with Server(tmp_path / "server") as server:
        more = f'[mesh]\nshutdown_grace = "2m"\n[nats]\nurl = "{server.url}"\n'
        first, second = make_node("a", more), make_node("b", more)
        await first.start()
        async with connect(nats=server.url) as client:
            yield client, first, second


async def send(client, peer, *jobs):
    return [await client.send("front", str(Tag(peer, n, job)), peer=peer) for n, job in enumerate(jobs)]


async def texts(client, chains):
    return [(await client.result(chain, timeout=PATIENCE)).text for chain in chains]


async def noted(record, what, count=1, **fields):
    await until(lambda: len(record.lines(what, **fields)) >= count, PATIENCE)


def runs(record, peer, agent="front"):
    return [(run.n, run.node, run.attempt) for run in record.lines("start", peer=peer, agent=agent)]


async def test_after_a_kill_a_restart_answers_every_waiting_message_in_order(lone, record):
    peers, config = ("ann", "bob", "cy"), lone.rig.folder / "mesh.toml"
    async with connect(config) as client:
        chains = {peer: await send(client, peer, "hold", *["echo"] * 19) for peer in peers}
    await noted(record, "waiting", len(peers))
    lone.kill()
    record.add("open", gate="hold")

    await lone.start()
    async with connect(config) as client:
        for peer in peers:
            assert await texts(client, chains[peer]) == [f"{n} by a" for n in range(20)]
            assert runs(record, peer) == [(0, "a", 1), (0, "a", 2), *((n, "a", 1) for n in range(1, 20))]


@pytest.mark.slow
async def test_a_turn_outlives_the_embedded_server(lone, record):
    [pid_file] = lone.rig.folder.glob(".agentmesh/**/server.pid")
    async with connect(lone.rig.folder / "mesh.toml") as client:
        chains = await send(client, "ann", "hold", "echo")
        await noted(record, "waiting")
        os.kill(int(pid_file.read_text()), signal.SIGKILL)
        await to_thread.run_sync(lone.up.wait_for, "Reconnected to NATS")
        assert await texts(client, await send(client, "bob", "echo")) == ["0 by a"]
        record.add("open", gate="hold")
        assert await texts(client, chains) == ["0 by a", "1 by a"]
    assert runs(record, "ann") == [(0, "a", 1), (1, "a", 1)]


@pytest.mark.slow
async def test_a_rerun_after_a_kill_gets_the_old_answer_only_to_the_old_question(lone, record):
    expected = {"same": ("answer to old", 1), "other": ("answer to new", 2), "nothing": ("0 by a", 1)}
    async with connect(lone.rig.folder / "mesh.toml") as client:
        chains = {job: await send(client, job, job) for job in expected}
        await noted(record, "waiting", len(expected))
        lone.kill()
        await lone.start()
        for job, (text, questions) in expected.items():
            result = await client.result(*chains[job], timeout=PATIENCE)
            assert [message.text for message in result.transcript if message.kind == "reply"] == [text]
            assert runs(record, job) == [(0, "a", 1), (0, "a", 2)]
            assert len(runs(record, job, "helper")) == questions


@pytest.mark.slow
@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
async def test_a_replica_takes_over_the_sessions_and_the_channel(replicas, record, death):
    client, first, second = replicas
    chains = await send(client, "ann", "hold", "echo", "echo")
    say(service_beside(record), Tag("bob", 0, "hold"))
    await noted(record, "waiting", 2)
    await second.start()
    assert "standby: chat" in second.up.log

    first.process.send_signal(death)
    say(service_beside(record), Tag("bob", 1))
    await noted(record, "waiting", 2, node="b")
    record.add("open", gate="hold")

    assert await texts(client, chains) == ["0 by b", "1 by b", "2 by b"]
    assert runs(record, "ann") == [(0, "a", 1), (0, "b", 2), (1, "b", 1), (2, "b", 1)]
    # Replies alone: after a slow takeover the chat is also told that the second message waits.
    await noted(record, "shown", 2, kind="reply")
    replies = record.lines("shown", kind="reply")
    assert [(line.node, line.text) for line in replies] == [("b", "0 by b"), ("b", "1 by b")]


@pytest.mark.slow
async def test_sigterm_finishes_the_running_turn_and_hands_the_rest_to_a_replica(replicas, record):
    client, first, second = replicas
    chains = await send(client, "ann", "hold", "echo", "echo")
    await noted(record, "waiting")
    await second.start()

    first.process.terminate()
    await to_thread.run_sync(first.up.wait_for, "Stopping.")
    assert await texts(client, await send(client, "bob", "echo")) == ["0 by b"]
    record.add("open", gate="hold")

    assert await texts(client, chains) == ["0 by a", "1 by b", "2 by b"]
    assert runs(record, "ann") == [(0, "a", 1), (1, "b", 1), (2, "b", 1)]
    assert await to_thread.run_sync(first.process.wait, PATIENCE) == 0
    await noted(record, "listening", node="b")


@pytest.mark.slow
async def test_a_thawed_node_does_not_fail_the_turn_that_its_replica_is_running(replicas, record):
    client, first, second = replicas
    peers = [f"peer{index}" for index in range(10)]
    chains = [chain for peer in peers for chain in await send(client, peer, "late")]
    await noted(record, "waiting", len(peers))
    await second.start()
    freeze(first.process)
    await noted(record, "waiting", len(peers), gate="after the call")

    record.add("open", gate="before the call")
    first.process.send_signal(signal.SIGCONT)
    await noted(record, "end", len(peers), node="a")
    # Whatever it meant to store, it has stored once it has stopped cleanly.
    assert await to_thread.run_sync(first.up.stop) == 0
    record.add("open", gate="after the call")

    assert await texts(client, chains) == ["answer to fresh"] * len(peers)
