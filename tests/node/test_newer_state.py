"""State that a newer release wrote is refused by name, and left as it is."""

import json

import pytest

from agentmesh import Mesh, connect
from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.bus.records import codec
from agentmesh.errors import BusError, ConfigError
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script, stored_events
from tests.waiting import until

pytestmark = pytest.mark.anyio

NAMED = "has format 99; this agentmesh reads"


@pytest.fixture
async def bus(make_mesh, nats_url, mesh_name):
    """Of a mesh that has answered one message, and is stopped."""
    codec._report_newer.cache_clear()
    script(mesh := make_mesh(), "alpha", echo)
    mesh.add("chat", TestChannel(), agent="alpha")
    async with mesh:
        await mesh.ask("alpha", "hi")
    async with connect(nats=nats_url, name=mesh_name) as client:
        yield client._services.bus


async def make_newer(bus, stream, key):
    """Returns a check that the record is still as it was made."""
    stored = await bus.streams.last(stream, stream.subject(key))
    data = json.dumps(json.loads(stored.data) | {"format": 99}).encode()
    await bus.streams.put(stored.subject, data)

    async def is_untouched():
        return (await bus.streams.last(stream, stored.subject)).data == data

    return is_untouched


async def test_a_newer_folder_is_refused_and_not_touched(tmp_path):
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(ConfigError, match="has format '2'"):
        async with Mesh(state_dir=tmp_path):
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["format"]


@pytest.mark.parametrize(("part", "key"), [("roster", "declaration.*"), ("state", "secret.tokens")])
async def test_a_node_does_not_start_on_a_newer_mesh(bus, make_mesh, part, key):
    is_untouched = await make_newer(bus, getattr(bus.layout, part), key)
    with pytest.raises(ConfigError, match=f"run by a newer release.*{NAMED}"):
        async with make_mesh():
            pass
    assert await is_untouched()


async def test_a_refused_node_does_not_shorten_what_is_kept(bus, make_mesh):
    async def max_age():
        return (await bus.streams.api(f"STREAM.INFO.{bus.layout.chains.name}"))["config"]["max_age"]

    before = await max_age()
    await make_newer(bus, bus.layout.roster, "declaration.*")
    with pytest.raises(ConfigError):
        async with make_mesh(retention="1h"):
            pass
    assert await max_age() == before


async def test_a_newer_cursor_holds_up_only_its_session(bus, make_mesh, caplog):
    mailbox = agent_mailbox("alpha", "agent:alpha:api:direct:local")
    is_untouched = await make_newer(bus, bus.layout.state, f"cursor.{mailbox}")
    turns = script(mesh := make_mesh(), "alpha", echo)
    async with mesh:
        await mesh.send("alpha", "waits")
        await until(lambda: f"(Cursor) {NAMED}" in caplog.text)
        assert (await mesh.ask("alpha", "runs", peer="bob")).text == "runs"
    assert [turn.text for turn in turns] == ["runs"]
    assert await is_untouched()
    assert b"waits" in (await bus.streams.last(bus.layout.mail, bus.layout.mail.subject(mailbox))).data


async def test_a_newer_lease_keeps_its_channel_standing_by(bus, make_mesh, caplog):
    is_untouched = await make_newer(bus, bus.layout.recent, "lease.>")
    script(mesh := make_mesh(), "alpha", echo)
    mesh.add("chat", TestChannel(), agent="alpha")
    async with mesh:
        assert (await mesh.ask("alpha", "runs")).text == "runs"
    assert f"(Lease) {NAMED}" in caplog.text
    assert await is_untouched()


async def test_the_message_of_a_newer_chain_is_set_aside(bus, make_mesh):
    script(mesh := make_mesh(), "alpha", gate := Gate())
    async with mesh:
        chain = await mesh.send("alpha", "kept")
        await gate.reached()
    is_untouched = await make_newer(bus, bus.layout.chains, chain)
    turns = script(mesh := make_mesh(), "alpha", echo)
    async with mesh:
        (aside,) = await until(mesh.failed.list)
        with pytest.raises(BusError, match=NAMED):
            await mesh.result(chain)
    assert aside.reason == "newer_format" and "kept" in aside.text
    assert not turns
    assert await is_untouched()


async def test_a_newer_event_is_passed_over_and_named(bus, make_mesh, caplog):
    await make_newer(bus, bus.layout.events, "turn_started.*")
    async with make_mesh() as mesh:
        await mesh._services.events.dropped("duplicate")
        assert await stored_events(mesh, "dropped")
    assert f"(Event) {NAMED}" in caplog.text
