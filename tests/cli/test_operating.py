"""status, stop, sessions, failed and tail"""

import json
import re
import signal

import pytest

from agentmesh.bus.mail.mailboxes import agent_mailbox
from tests.cli.meshes import result_of, started, with_client
from tests.waiting import until


def test_status_shows_what_runs_and_stop_ends_it(mesh):
    async def send(client):
        return [await client.send("gate", "held", peer="\x1b[31mann") for _ in range(3)]

    first, *others = with_client(mesh, send)
    started(mesh, "held")
    shown = mesh.run("status").stdout
    assert re.search(rf"{mesh.node.process.pid} .* {mesh.node.url}\n", shown)
    assert re.search(r"\ngate +agent +python +up +1 +2\n", shown)
    assert re.search(r"\nabsent +agent +command +down .*no-such-program", shown)
    assert re.search(rf"\n{first} +gate +\\x1b\[31mann ", shown)

    assert mesh.json("stop", first[:8]) == {"stopped": 1, "chain": first}
    assert mesh.run("stop", "--all").stdout == "Stopped 2 chains.\n"
    assert [result_of(mesh, chain).reason for chain in [first, *others]] == ["cancelled"] * 3


@pytest.mark.slow
def test_sessions_are_listed_and_reset(mesh):
    def ask():
        return json.loads(with_client(mesh, lambda client: client.ask("who", "hi", peer="bob")).text)[
            "session"
        ]

    before = ask()
    assert mesh.run("sessions", "reset", "who", "--peer", "bob").stdout == "Reset 1 session.\n"
    after = ask()
    listed = mesh.run("sessions", "--agent", "who").stdout
    assert re.search(rf"ended \(reset\) +1 .* {before}\n", listed)
    assert re.search(rf"current +1 .* {after}\n", listed)
    assert mesh.json("sessions", "reset", "--key", after) == {"reset": 1}
    assert ask() not in (before, after)


@pytest.mark.slow
def test_what_was_set_aside_is_listed_shown_retried_and_discarded(mesh):
    async def set_aside(client):
        return await until(client.failed.list)

    async def spoil(client):
        await client._services.bus.mailboxes.post_bytes(agent_mailbox("echo", "s"), b"\x1b[2Jjunk", id="junk")
        return await set_aside(client)

    [first] = with_client(mesh, spoil)
    assert re.search(rf"{first.id} .* echo +undecodable +\\x1b\[2Jjunk\n", mesh.run("failed").stdout)
    assert first.detail in mesh.run("failed", "show", first.id).stdout
    assert "agentmesh failed" in mesh.run("failed", "discard", first.id, "wrong", expect=2).stderr
    assert mesh.json("failed", "retry", first.id) == {"retried": [{"id": first.id, "chain": None}]}
    [second] = with_client(mesh, set_aside)
    assert second.id != first.id
    assert mesh.json("failed", "discard", "--all") == {"discarded": [second.id]}
    assert with_client(mesh, lambda client: client.failed.list()) == []


def test_tail_follows_one_agent_and_shows_drops(mesh):
    with mesh.start("tail", "--agent", "rock") as process:
        try:
            assert b"Watching" in process.stderr.readline()
            chain = with_client(mesh, lambda client: client.ask("rock", "go")).chain
            lines = [process.stdout.readline().decode().split(f" {chain[:8]} ")[1] for _ in range(4)]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert lines == [
        "local → rock request, 4 hops left: go\n",
        "rock → paper task, 3 hops left: @paper your move\n",
        "scissors → rock task, 1 hop left: @rock your move\n",
        "rock → paper task, 0 hops left dropped (max_hops): @paper your move\n",
    ]


@pytest.mark.slow
def test_tail_replays_one_session_with_its_replies(mesh):
    for peer in ("tailed", "other"):
        with_client(mesh, lambda client, peer=peer: client.ask("echo", f"from {peer}", peer=peer))
    done = mesh.run(
        "tail", "--since", "1h", "--no-follow", "--json", "--session", "agent:echo:api:direct:tailed"
    )
    events = [json.loads(line) for line in done.stdout.splitlines()]
    messages = [(event["kind"], event["text"]) for event in events if event["type"] == "message"]
    assert messages == [("request", "from tailed"), ("reply", "from tailed")]
    lines = mesh.run("tail", "--since", "1h", "--no-follow", "--agent", "echo").stdout
    assert "tailed → echo request" in lines and "echo → tailed reply" in lines


@pytest.mark.slow
def test_tail_ends_quietly_when_its_reader_leaves(mesh):
    with mesh.start("tail", "--since", "1h") as process:
        try:
            process.stdout.close()
            assert process.wait(120) == 0
        finally:
            process.kill()
        assert process.stderr.read() == b"Watching. Ctrl-C ends it.\n"
