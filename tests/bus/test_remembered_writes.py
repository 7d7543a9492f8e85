"""What a process remembers of its own writes to a chain's log never stands in for another's."""

import attrs
import pytest

from agentmesh.bus.chains import Chains

pytestmark = pytest.mark.anyio


@pytest.fixture
async def logs(mesh):
    """The first entry of a chain that is not stored, and the logs as two processes have them."""

    @mesh.agent("alpha")
    async def alpha(turn):
        return "done"

    async with mesh:
        bus = mesh._services.bus
        chain = await mesh.send("alpha", "first")
        await mesh.result(chain)
        entries = [entry async for entry, _ in bus.chains.entries(chain)]
        entries[0].chain.id = "another"
        yield entries[0], bus, Chains(bus.wire, bus.streams, bus.files, bus.layout)


async def test_a_head_that_another_has_passed_can_not_be_written_on(logs):
    entry, bus, theirs = logs
    await bus.chains.append(entry, 0)
    head, revision = await bus.chains.written_after("another", 0)
    assert (head, revision) == await theirs.head("another")
    assert await bus.chains.written_after("another", revision) is None
    assert await theirs.append(attrs.evolve(entry, index=1), revision)
    assert not await bus.chains.append(attrs.evolve(entry, index=1), revision)
    assert await bus.chains.written_after("another", 0) is None


async def test_a_reconnect_forgets_the_heads(logs):
    entry, bus, _ = logs
    await bus.chains.append(entry, 0)
    bus.wire.reconnected()
    assert await bus.chains.written_after("another", 0) is None


async def test_an_id_that_is_used_again_has_its_own_first_messages(logs):
    entry, bus, theirs = logs
    await bus.chains.append(entry, 0)
    await bus.streams.purge(bus.layout.chains, bus.layout.chains.subject("another"))
    entry.chain.salt, entry.messages = "new", [attrs.evolve(entry.messages[0], text="second")]
    assert await theirs.append(entry, 0)
    assert [message.text for message in await bus.chains.first_messages(entry.chain)] == ["second"]


async def test_no_change_is_never_decided_by_a_remembered_head(mesh, logs):
    entry, bus, theirs = logs
    await bus.chains.append(entry, 0)
    _, revision = await theirs.head("another")
    await theirs.append(attrs.evolve(entry, index=1), revision)

    def change_nothing(step):
        step.changed = False

    step = await mesh._services.engine.advance("another", change_nothing, head=(None, 0))
    assert step.entry.index == 2


async def test_a_task_that_was_stored_and_not_posted_is_posted_when_its_turn_ends(mesh, monkeypatch):
    async def die(message):
        raise RuntimeError("gone")

    @mesh.agent("alpha")
    async def alpha(turn):
        if turn.kind == "result":
            return turn.text
        with monkeypatch.context() as patched, pytest.raises(RuntimeError):
            patched.setattr(mesh._services.engine, "_dispatch", die)
            await turn.send("beta", "work")
        return None

    @mesh.agent("beta")
    async def beta(turn):
        return "worked"

    async with mesh:
        assert (await mesh.ask("alpha", "go", timeout=30)).text == "worked"
