"""The store changes while the mesh is stopped."""

import json
import shutil
from contextlib import asynccontextmanager

import anyio
import pytest

from agentmesh import Attachment, Mesh, connect
from agentmesh.bus.embedded import checksums
from agentmesh.bus.mail.mailboxes import Mailboxes
from agentmesh.bus.nats.streams import Streams
from agentmesh.bus.provisioning import Needs
from agentmesh.errors import BusError
from agentmesh.node import lost_mail, node, salvage
from agentmesh.testing import TestChannel
from tests.bus.mail.costs import no_janitor
from tests.scripted import Gate, echo, script
from tests.servers import Server
from tests.waiting import until

pytestmark = pytest.mark.anyio

TEXTS = ["first words", "second words", "third words", "fourth words"]


@pytest.fixture(autouse=True)
def no_other_process(monkeypatch):
    monkeypatch.setattr(lost_mail, "TIME_TO_PUBLISH", 0)


@pytest.fixture
def on_disk(tmp_path):
    return lambda: Mesh(name="m", state_dir=tmp_path / "state", shutdown_grace=0)


def stream_folder(root, part):
    return next(root.rglob(f"streams/*agentmesh_m_{part}"))


def flip(root, part, text, offset=0):
    """Changes one byte near the last place where a stream holds this text."""
    path = next(p for p in stream_folder(root, part).rglob("*.blk") if text.encode() in p.read_bytes())
    data = bytearray(path.read_bytes())
    data[data.rindex(text.encode()) + offset] ^= 1
    path.write_bytes(data)
    return path


async def leave_waiting(mesh, texts=TEXTS):
    """Stops the mesh with the first one's turn cut off, and the others behind it."""
    script(mesh, "alpha", gate := Gate())
    async with mesh:
        chains = [await mesh.send("alpha", text) for text in texts]
        await gate.reached()
    return chains


async def outcomes(mesh, chains):
    results = [await mesh.result(chain, timeout=30) for chain in chains]
    return [result.reason or result.text or result.status for result in results]


def errors(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelname == "ERROR")


@pytest.mark.parametrize("victim", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3))])
async def test_a_changed_message_fails_and_the_others_run(either_version, on_disk, tmp_path, caplog, victim):
    chains = await leave_waiting(on_disk())
    path = flip(tmp_path, "mail", TEXTS[victim])
    turns = script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        assert await outcomes(mesh, chains) == ["damaged" if t == TEXTS[victim] else t for t in TEXTS]
        assert TEXTS[victim] in (await mesh.result(chains[victim])).transcript[-1].text
        assert (await mesh.ask("alpha", "new")).text == "new"
    assert [turn.text for turn in turns] == [*TEXTS[:victim], *TEXTS[victim + 1 :], "new"]
    assert f"agentmesh_m_mail is damaged: {path}" in errors(caplog)

    caplog.clear()
    async with on_disk():
        assert not errors(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [-22, -19, -11, -1, 3], ids=str)
async def test_damage_to_a_records_header_ends_every_chain(either_version, on_disk, tmp_path, offset):
    """Its length, sequence, or subject. The server may then lose the rest of the file."""
    chains = await leave_waiting(on_disk())
    flip(tmp_path, "mail", "agentmesh.m.mail.", offset)
    for _ in range(2):
        script(mesh := on_disk(), "alpha", echo)
        async with mesh:
            assert await outcomes(mesh, chains) == [*TEXTS[:3], "damaged"]
            assert (await mesh.ask("alpha", "new", timeout=30)).text == "new"


@pytest.mark.slow
async def test_damage_is_found_without_checksums_too(either_version, on_disk, tmp_path, caplog):
    chains = await leave_waiting(on_disk())
    checksums.forget(tmp_path / "state" / "nats")
    flip(tmp_path, "mail", TEXTS[1])
    script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        assert await outcomes(mesh, chains) == [TEXTS[0], "damaged", *TEXTS[2:]]
    assert "1 of its messages can't be read" in errors(caplog)


@pytest.mark.slow
async def test_a_start_that_dies_while_mending_loses_nothing(on_disk, tmp_path, monkeypatch):
    chains = await leave_waiting(on_disk())
    flip(tmp_path, "mail", TEXTS[1])

    async def die(*_):
        raise BusError("cut short")

    with monkeypatch.context() as patch, pytest.raises(BusError, match="cut short"):
        patch.setattr(Streams, "put", die)
        async with on_disk():
            pass
    script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        assert await outcomes(mesh, chains) == [TEXTS[0], "damaged", *TEXTS[2:]]


@pytest.mark.slow
async def test_a_stop_and_a_reset_keep_their_places_in_mended_mail(on_disk, tmp_path):
    script(mesh := on_disk(), "alpha", gate := Gate())
    async with mesh:
        chains = [await mesh.send("alpha", text) for text in TEXTS[:3]]
        await gate.reached()
        stopped = await mesh.ask("alpha", "stopped", timeout=0.01)
        await mesh.stop(stopped.chain)
        await mesh.reset("alpha")
        chains.append(await mesh.send("alpha", TEXTS[3]))
    flip(tmp_path, "mail", TEXTS[1])
    turns = script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        await outcomes(mesh, chains)
    assert [turn.text for turn in turns] == [TEXTS[0], *TEXTS[2:]]
    assert turns[0].session_key == turns[1].session_key != turns[2].session_key


@pytest.mark.slow
async def test_a_chat_and_an_ask_with_no_record_are_told(either_version, on_disk, tmp_path):
    mesh, chat = on_disk(), TestChannel()
    script(mesh, "alpha", gate := Gate())
    mesh.add("chat", chat, agent="alpha")
    async with mesh:
        await chat.say("from the chat")
        asked = await mesh.ask("alpha", "from a program", timeout=0.01)
        await gate.reached(2)
    shutil.rmtree(stream_folder(tmp_path, "mail"))

    mesh, chat = on_disk(), TestChannel()
    turns = script(mesh, "alpha", echo)
    mesh.add("chat", chat, agent="alpha")
    async with mesh:
        assert await outcomes(mesh, [asked.chain]) == ["damaged"]
        (notice,) = await chat.wait_for()
        assert (await mesh.ask("alpha", "new", timeout=30)).text == "new"
    assert notice.reason == "damaged" and "from the chat" in notice.text
    assert [turn.text for turn in turns] == ["new"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "text", "expected"),
    [
        ("chains", TEXTS[1], [TEXTS[0], "damaged", *TEXTS[2:]]),
        ("state", '"want"', TEXTS),
        ("state", '"key"', TEXTS),
        ("roster", "max_backlog", TEXTS),
        ("events", TEXTS[1], TEXTS),
    ],
)
async def test_damage_elsewhere_is_named(either_version, on_disk, tmp_path, caplog, part, text, expected):
    chains = await leave_waiting(on_disk())
    flip(tmp_path, part, text)
    script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        assert await outcomes(mesh, chains) == expected
        assert (await mesh.ask("alpha", "new", timeout=30)).text == "new"
    assert f"agentmesh_m_{part} is damaged" in errors(caplog)


async def settle(mesh):
    """A cursor is written a moment after the answer."""
    await until(lambda: not mesh._node.agents["alpha"].reader._locks)


@pytest.mark.slow
async def test_chains_that_ended_keep_their_status_when_their_records_go(either_version, on_disk, tmp_path):
    script(mesh := on_disk(), "alpha", lambda turn: str(1 / int(turn.text)))
    async with mesh:
        before = [await mesh.ask("alpha", text) for text in "10"]
        await settle(mesh)
    assert [result.status for result in before] == ["completed", "failed"]
    flip(tmp_path, "chains", f"agentmesh.m.chains.{before[0].chain}", -19)
    turns = script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        for was in before:
            now = await mesh.result(was.chain, timeout=30)
            assert (now.status, now.reason, now.turns) == (was.status, was.reason, 1)
            assert [notice.text for notice in now.notices] == [lost_mail._RECORD_LOST]
    assert not turns


@pytest.mark.slow
async def test_a_chat_hears_nothing_of_a_chain_that_had_ended(either_version, on_disk, tmp_path):
    chains = []
    for text in TEXTS[:2]:
        turns = script(mesh := on_disk(), "alpha", lambda turn: f"did {turn.text}")
        mesh.add("chat", chat := TestChannel(), agent="alpha")
        async with mesh:
            await chat.say(text)
            assert [message.text for message in await chat.wait_for()] == [f"did {text}"]
            chains.append(turns[0].chain)
            assert await outcomes(mesh, chains[:-1]) == ["completed"] * len(chains[:-1])
            await until(lambda: not mesh._node.channels["chat"].reader._locks)
        flip(tmp_path, "chains", f"did {text}")


@pytest.mark.slow
async def test_a_finished_turn_does_not_run_again_when_its_cursor_is_lost(either_version, on_disk, tmp_path):
    script(mesh := on_disk(), "alpha", echo)
    with no_janitor():
        async with mesh:
            await mesh.ask("alpha", "pay the bill")
            await settle(mesh)
    flip(tmp_path, "state", "agent:alpha:api:direct:local")
    # Or server 2.15 falls back on the cursor's version before.
    while b'"want"' in b"".join(p.read_bytes() for p in stream_folder(tmp_path, "state").rglob("*.blk")):
        flip(tmp_path, "state", '"want"')
    turns = script(mesh := on_disk(), "alpha", echo)
    async with mesh:
        await mesh.ask("alpha", "next", timeout=30)
    assert [turn.text for turn in turns] == ["next"]


@pytest.mark.slow
async def test_a_block_that_is_cut_short_keeps_its_deletions_and_resets(either_version, on_disk, tmp_path):
    async def remember(turn):
        if turn.text == "store":
            for key in ("kept", "deleted"):
                await turn.memory.put(key, key)
            await turn.memory.delete("deleted")
        return f"{await turn.memory.get('kept')} {await turn.memory.get('deleted')}"

    before = script(mesh := on_disk(), "alpha", remember)
    async with mesh:
        await mesh.ask("alpha", "store")
        await mesh.reset("alpha")
        for text in ("store", "recall"):
            await mesh.ask("alpha", text)
        await settle(mesh)
    flip(tmp_path, "state", "agentmesh.m.state.cursor.", -19)
    after = script(mesh := on_disk(), "alpha", remember)
    async with mesh:
        assert (await mesh.ask("alpha", "recall", timeout=30)).text == "kept None"
    assert [turn.session_key for turn in after] == [before[-1].session_key]


@pytest.mark.slow
async def test_a_damaged_file_ends_its_chain_and_spares_the_others(either_version, on_disk, tmp_path, caplog):
    script(mesh := on_disk(), "alpha", Gate())
    async with mesh:
        chains = [
            await mesh.send("alpha", "see", attachments=[Attachment("a.txt", text.encode())])
            for text in TEXTS
        ]
    flip(tmp_path, "files", TEXTS[1])
    script(mesh := on_disk(), "alpha", lambda turn: turn.attachments[0].data.decode())
    async with mesh:
        assert await outcomes(mesh, chains) == [TEXTS[0], "damaged", *TEXTS[2:]]
    assert "agentmesh_m_files is damaged" in errors(caplog)


@pytest.mark.slow
async def test_damage_on_a_server_of_ones_own_is_dealt_with_once(either_version, tmp_path, caplog):
    with Server(tmp_path) as nats:
        chains = await leave_waiting(Mesh(name="m", nats=nats.url, shutdown_grace=0))
        nats.process.terminate()
        nats.process.wait()
        flip(tmp_path, "mail", TEXTS[0])
        nats.start()
        script(mesh := Mesh(name="m", nats=nats.url), "alpha", echo)
        async with mesh:
            assert await outcomes(mesh, chains) == ["damaged", *TEXTS[1:]]
        assert "agentmesh_m_mail is damaged" in errors(caplog)
        caplog.clear()
        async with Mesh(name="m", nats=nats.url):
            assert not errors(caplog)


async def delete_mail(nats_url, mesh_name):
    async with connect(nats=nats_url, name=mesh_name) as client:
        bus = client._services.bus
        await bus.streams.api(f"STREAM.DELETE.{bus.layout.mail.name}")


async def test_deleting_the_mail_ends_the_open_chains_once(make_mesh, nats_url, mesh_name, caplog):
    script(mesh := make_mesh(), "alpha", echo)
    async with mesh:
        finished = await mesh.ask("alpha", "finished")
    chains = await leave_waiting(make_mesh())
    await delete_mail(nats_url, mesh_name)
    async with make_mesh() as mesh:
        assert await outcomes(mesh, [finished.chain, *chains]) == ["finished", *["damaged"] * 4]
    assert "_mail was deleted" in errors(caplog)
    caplog.clear()
    async with make_mesh():
        assert not errors(caplog)


async def test_deleting_the_mail_under_a_node_fails_what_waits_and_spares_what_runs(mesh, monkeypatch):
    monkeypatch.setattr(node, "_INSPECT_EVERY", 0.05)
    script(mesh, "alpha", gate := Gate())
    async with mesh:
        running, waiting = [await mesh.send("alpha", text) for text in TEXTS[:2]]
        await gate.reached()
        bus = mesh._services.bus
        await bus.streams.api(f"STREAM.DELETE.{bus.layout.mail.name}")
        await bus.provision(Needs(retention=3600, replicas=1))
        assert await outcomes(mesh, [waiting]) == ["damaged"]
        gate.open()
        assert await outcomes(mesh, [running]) == ["done"]


@pytest.mark.slow
async def test_a_restart_of_the_server_is_not_taken_for_a_loss(either_version, tmp_path, caplog):
    with Server(tmp_path) as nats:
        script(mesh := Mesh(name="m", nats=nats.url), "alpha", echo)
        async with mesh:
            await mesh.ask("alpha", "hi")
            nats.restart()
            await mesh._node._inspect()
        async with Mesh(name="m", nats=nats.url, retention="1h"):
            assert not errors(caplog)


@asynccontextmanager
async def publishing_held(monkeypatch, text):
    """Messages with this text are stored in their chains, and reach the mail only after the block."""
    held, go, post = [], anyio.Event(), Mailboxes.post

    async def slow_post(self, mailbox, message):
        if text in message.text and message.starts_turn and not held:
            held.append(message)
            await go.wait()
        await post(self, mailbox, message)

    monkeypatch.setattr(Mailboxes, "post", slow_post)
    try:
        yield held, go
    finally:
        go.set()


async def test_a_task_that_its_turn_has_not_published_yet_is_not_lost(mesh, monkeypatch):
    script(mesh, "alpha", "@beta the task", "all done")
    script(mesh, "beta", "done")
    async with mesh:
        async with publishing_held(monkeypatch, "the task") as (held, _):
            chain = await mesh.send("alpha", "go")
            await until(lambda: held)
            assert await lost_mail.fail_lost_turns(mesh._services.engine, chains_are_whole=True) == (0, set())
        assert await outcomes(mesh, [chain]) == ["all done"]


async def test_a_request_that_is_published_a_moment_later_is_not_lost(mesh, monkeypatch):
    script(mesh, "alpha", gate := Gate())
    looks = 0

    async def publish_before_the_second_look(bus):
        nonlocal looks
        if (looks := looks + 1) == 2:
            go.set()
            await gate.reached()
        async for stored in salvage.waiting_mail(bus):
            yield stored

    monkeypatch.setattr(lost_mail, "waiting_mail", publish_before_the_second_look)
    async with mesh, anyio.create_task_group() as tasks, publishing_held(monkeypatch, "slow") as (held, go):
        tasks.start_soon(mesh.send, "alpha", "slow")
        await until(lambda: held)
        assert await lost_mail.fail_lost_turns(mesh._services.engine, chains_are_whole=True) == (0, set())
        assert looks == 2


@pytest.mark.slow
async def test_a_healthy_start_costs_the_same_however_many_chains_have_ended(
    either_version, on_disk, monkeypatch, caplog
):
    subjects, call = [], Streams._call

    async def counted(self, subject, *more, **keywords):
        subjects.append(subject)
        return await call(self, subject, *more, **keywords)

    monkeypatch.setattr(Streams, "_call", counted)
    costs = []
    for chains in (20, 200, 0):
        subjects.clear()
        script(mesh := on_disk(), "alpha", echo)
        async with mesh:
            costs.append(len(subjects))
            assert not [subject for subject in subjects if "GET.agentmesh_m_chains" in subject]
            for _ in range(chains):
                await mesh.ask("alpha", "hi")
    assert costs[2] < 2 * costs[1]
    assert not errors(caplog)


@pytest.mark.slow
async def test_a_run_that_took_no_checksums_raises_no_alarm(on_disk, tmp_path, caplog):
    """As after going back to an older release for a while."""
    await leave_waiting(on_disk())
    path = tmp_path / "state" / "nats" / "checksums.json"
    stale = path.read_bytes()
    assert json.loads(stale)["files"]
    await leave_waiting(on_disk())
    path.write_bytes(stale)
    async with on_disk():
        assert not errors(caplog)
