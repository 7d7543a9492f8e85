"""Work goes on between every two reads of a backup, and the restored mesh has lost and undone nothing."""

import itertools
from collections import Counter, defaultdict
from contextlib import aclosing

import anyio
import pytest

from agentmesh import Attachment, Mesh, Reply
from agentmesh.backup.cut import Cut
from agentmesh.bus.nats.bulk import read_on
from agentmesh.bus.nats.layout import Stream
from agentmesh.envelope import Origin
from agentmesh.errors import Unavailable
from agentmesh.node.trimming import Trimmer
from agentmesh.testing import TestChannel
from tests.backup.scene import bus_of, put_back, save
from tests.scripted import echo, script
from tests.servers import Server, recent_server
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

# The third read is the chains' first. Gate 1 opens after it, and each further gate one read later.
FIRST_READ, READS = 3, 6


@pytest.fixture(params=["packaged", "recent"])
def servers(request, tmp_path):
    """The source's URL and the target's. The move to the recent version is the cluster's test."""
    program = recent_server() if request.param == "recent" else None
    with Server(tmp_path / "from", program=program) as source, Server(tmp_path / "to") as target:
        yield source.url, target.url


@pytest.fixture
def meshes(servers, tmp_path):
    return [
        Mesh(nats=url, state_dir=tmp_path / name, shutdown_grace=0)
        for url, name in zip(servers, ("old", "new"), strict=True)
    ]


class AwayForSome(TestChannel):
    async def send(self, message):
        if message.origin.peer.endswith("away"):
            raise Unavailable("away")
        await super().send(message)


class Office:
    """``lead`` hands a file to ``helper``. A text "I J" holds the one until gate I, and the other until J."""

    def __init__(self, mesh, chat, *, is_open):
        self.gates = defaultdict(anyio.Event)
        self.turns = Counter()
        self.is_open = is_open
        self.chat = chat
        mesh.agent("lead", concurrency=200)(self.lead)
        mesh.agent("helper", concurrency=200, daily_tokens=10**6)(self.helper)
        self.quick = script(mesh, "quick", echo)
        mesh.add("chat", chat, agent="lead")

    async def lead(self, turn):
        if turn.kind == "result":
            return "done"
        await self.wait(turn.text.split()[0])
        return Reply(f"@helper check {turn.text}", [Attachment("notes.txt", turn.text.encode())])

    async def helper(self, turn):
        await self.wait(turn.text.split()[-1])
        assert turn.attachments[0].data.decode() in turn.text
        await turn.spend(input_tokens=1)
        await turn.memory.put("checked", True)
        self.turns[turn.chain] += 1
        return "checked"

    async def wait(self, gate):
        if not self.is_open:
            await self.gates[int(gate)].wait()

    def answered(self):
        return {message.chain for message in self.chat.sent if message.text == "done"}


@pytest.mark.parametrize("servers", ["packaged"], indirect=True)
async def test_work_that_moves_on_between_any_two_reads_is_neither_lost_nor_undone(
    meshes, tmp_path, monkeypatch
):
    old, new = meshes
    before, after = Office(old, AwayForSome(), is_open=False), Office(new, TestChannel(), is_open=True)

    gates, reads, chains = range(READS + 1), itertools.count(1 - FIRST_READ), {}
    copy, latecomers = Cut._copy, []

    async def let_through(gate):
        """Until each chain stands at a later gate or has ended, and what is done has been trimmed."""
        before.gates[gate].set()
        bus = old._services.bus

        async def is_still():
            for chain, (first, second, peer) in chains.items():
                head = (await bus.chains.head(chain))[0].chain
                waits_for = [turn.agent for turn in head.open.values()]
                if waits_for != (["lead"] if first > gate else ["helper"] if second > gate else []):
                    return False
                if second <= gate and peer == "here" and chain not in before.answered():
                    return False
            return True

        await until(is_still, 60)
        trimmer = Trimmer(bus.mailboxes)
        await trimmer.round()
        await trimmer.round()

    async def copy_and_work(*arguments):
        await copy(*arguments)
        if (gate := next(reads) + 1) in gates[1:]:
            await let_through(gate)
            # Each comes after some read: one stays open, and the other ends before it has had a record.
            latecomers.append(await before.chat.say("99 99", f"late-{gate}"))
            await old.ask("quick", "hello", peer=f"quick-{gate}")

    monkeypatch.setattr(Cut, "_copy", copy_and_work)
    async with old:
        for first, second in itertools.combinations_with_replacement(gates, 2):
            for peer in ("here", "away"):
                chain = await before.chat.say(f"{first} {second}", f"{first}-{second}-{peer}")
                chains[chain] = first, second, peer
        await let_through(0)
        shown_before = before.answered()
        await save(old, tmp_path / "backup.zip")
        assert len(before.turns) == len(chains)
    await put_back(new, tmp_path / "backup.zip")

    async with new:
        for chain in chains:
            result = await new.result(chain, timeout=60)
            assert (result.status, result.text) == ("completed", "done"), chains[chain]
        await until(lambda: before.answered() | after.answered() == {*chains, *latecomers[:4]}, 60)
        for gate in gates:
            await new.ask("quick", "behind whatever waited", peer=f"quick-{gate}")
        [helper] = [card for card in new.agents if card.name == "helper"]
        [account] = new._services.daily.of_turn(helper, Origin())
        spent = (await new._services.daily.standing(account)).spent

    assert shown_before and not shown_before & after.answered()
    assert max(Counter(m.id for m in after.chat.sent).values()) == 1
    # The chains' last read is the fourth after their first. Only what ended after it runs again.
    again = [chain for chain, (_, second, _) in chains.items() if second > 4]
    assert after.turns == Counter([*again, *latecomers[:4]])
    assert "hello" not in [turn.text for turn in after.quick]
    # The budgets were read one gate later, and count both runs of what ended in between.
    assert spent.input == len(chains) + 4 + sum(second == 5 for _, second, _ in chains.values())


async def test_a_record_that_is_rewritten_all_the_time_is_not_missed(servers):
    async with Mesh(nats=servers[0]) as mesh, anyio.create_task_group() as writers:
        bus = mesh._services.bus
        state = bus.layout.state
        subjects = {state.subject(f"hot.{number}") for number in range(300)}

        async def rewrite(subjects):
            for subject in itertools.cycle(subjects):
                await bus.streams.put(subject, b"{}")

        for subject in subjects:
            await bus.streams.put(subject, b"{}")
        for share in (sorted(subjects)[:1], sorted(subjects)[1:4], sorted(subjects)[4:]):
            writers.start_soon(rewrite, share)
        for _ in range(20):
            async with aclosing(read_on(bus.wire, bus.streams, state, state.subject("hot.>"), 0)) as read:
                assert {stored.subject async for stored in read} == subjects
        writers.cancel_scope.cancel()


async def test_streams_are_found_by_listing_and_logs_keep_their_numbers(servers, meshes, tmp_path):
    old, new = meshes
    added = {
        "agentmesh_default_log": {"subjects": ["agentmesh.default.log.>"]},
        "agentmesh_default_emptied": {"subjects": ["agentmesh.default.emptied.>"]},
        "KV_agentmesh_default_bucket": {
            "subjects": ["$KV.agentmesh_default_bucket.>"],
            "max_msgs_per_subject": 1,
        },
    }
    foreign = {
        "agentmesh_default_2_log": {"subjects": ["agentmesh.default_2.log.>"]},
        "OBJ_agentmesh_default_2_files": {"subjects": ["$O.agentmesh_default_2_files.C.>"]},
    }

    async def held(bus, name):
        stream = Stream(name, "")
        messages = [stored async for stored in bus.streams.scan(stream, ">")]
        if name.startswith("KV"):
            return [(stored.subject, stored.data) for stored in messages]
        return messages, (await bus.streams.state(stream))["last_seq"]

    async with old:
        bus = old._services.bus
        for name, config in (added | foreign).items():
            await bus.streams.ensure(config | {"name": name}, update=())
            for number in range(1, 401):
                await bus.streams.put(config["subjects"][0].replace(">", str(number % 7)), b"\n%d" % number)
        await bus.streams.api("STREAM.PURGE.agentmesh_default_emptied")
        await bus.streams.api("STREAM.PURGE.agentmesh_default_log", {"seq": 50})
        for seq in (60, 61, 400):
            await bus.streams.api("STREAM.MSG.DELETE.agentmesh_default_log", {"seq": seq})
        expected = {name: await held(bus, name) for name in added}
        manifest = await save(old, tmp_path / "backup.zip")
    await put_back(new, tmp_path / "backup.zip")

    assert not foreign.keys() & manifest.streams.keys()
    async with bus_of(servers[1], "default") as bus:
        assert {name: await held(bus, name) for name in added} == expected


@pytest.mark.parametrize("servers", ["recent"], indirect=True)
async def test_a_pending_reset_a_stop_a_question_and_a_long_text_outlast_the_new_numbers(meshes, tmp_path):
    old, new = meshes
    long = "x" * 700_000

    @old.agent("slow")
    async def asleep(turn):
        if turn.text != "first":
            raise Unavailable("asleep")
        return turn.session_key

    @new.agent("slow")
    async def awake(turn):
        return f"{len(turn.text)} {turn.session_key}"

    for mesh in meshes:

        @mesh.agent("curious")
        async def curious(turn):
            return await turn.ask_user("Which?")

    async with old:
        key = (await old.ask("slow", "first")).text
        earlier, stopped = await old.send("slow", long), await old.send("slow", "stop me")
        await old.stop(stopped)
        await old.reset("slow")
        later = await old.send("slow", "later")
        asking = await old.send("curious", "hello", questions=True)
        await until(lambda: old.questions(asking))
        await save(old, tmp_path / "backup.zip")
    await put_back(new, tmp_path / "backup.zip")

    async with new:
        await new.answer(asking, "this one")
        results = [await new.result(chain, timeout=60) for chain in (earlier, stopped, later, asking)]
    assert [result.status for result in results] == ["completed", "stopped", "completed", "completed"]
    assert [results[place].text for place in (0, 2, 3)] == [f"700000 {key}", f"5 {key}:new:1", "this one"]


async def test_an_account_with_no_consumer_to_spare_and_sizes_for_its_streams(tmp_path):
    login = {"user": "ann", "password": "a-password"}
    limits = {"max_streams": 7, "max_consumers": 1, "max_bytes_required": True, "max_file": 2**26}
    accounts = {"A": {"users": [login], "jetstream": limits}}

    def asleep(turn):
        raise Unavailable("asleep")

    with Server(tmp_path / "a", accounts=accounts) as a, Server(tmp_path / "b", accounts=accounts) as b:
        old, new = (Mesh(nats=each.settings(**login), state_dir=each.folder / "state") for each in (a, b))
        script(old, "echo", asleep)
        script(new, "echo", echo)
        async with old:
            chains = [await old.send("echo", str(number)) for number in range(5)]
            await save(old, tmp_path / "backup.zip")
        await put_back(new, tmp_path / "backup.zip")
        async with new:
            assert [(await new.result(chain, timeout=60)).text for chain in chains] == list("01234")
