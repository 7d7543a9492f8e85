import time
from contextlib import contextmanager
from unittest.mock import patch

import anyio
import pytest

from agentmesh import Attachment, Refused, Reply, UsageError, connect, sync
from agentmesh.control.history import NoSuchChain, walk
from agentmesh.redaction import register_secret
from agentmesh.testing import TestChannel
from benchmarks.history import store_copies
from tests.bus.mail.costs import requests_of
from tests.scripted import Gate, echo, gather, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def pages(mesh, text="", **filters):
    found = [await mesh.history.find(text, **filters)]
    while found[-1].cursor:
        found.append(await mesh.history.find(text, cursor=found[-1].cursor, **filters))
    return found


async def texts(mesh, text="", **filters):
    return [row.text for page in await pages(mesh, text, **filters) for row in page.rows]


@contextmanager
def received_by(client):
    """Yields the size of each message that comes from NATS."""
    nats, sizes = client._services.bus.wire.client, []
    process = nats._process_msg

    def counted(sid, subject, reply, data, headers):
        sizes.append(len(data))
        return process(sid, subject, reply, data, headers)

    with patch.object(nats, "_process_msg", counted):
        yield sizes


async def test_a_row_is_of_the_first_message_and_the_latest_state(mesh):
    script(mesh, "lead", "@legal review it", "All fine")
    script(mesh, "legal", "Clause 4 is odd")
    mesh.add("chat", chat := TestChannel(), agent="lead")
    async with mesh:
        result = await mesh.result(await chat.say("Check the lease", peer=42, name="Ann"))
        page = await mesh.history.find()
        assert await texts(mesh, peer="ann") == await texts(mesh, peer=42) == ["Check the lease"]
    ((row,), first) = page.rows, result.transcript[0]
    assert (row.chain, row.status, row.agent, row.peer, row.name) == (
        result.chain,
        "completed",
        "lead",
        "42",
        "Ann",
    )
    assert (row.sender, row.text, row.time, page.cursor) == ("42", "Check the lease", first.time, None)


async def test_filters_and_words_find_a_chain_behind_many_others(mesh):
    script(mesh, "echo", echo)
    script(mesh, "broken", RuntimeError("no"))
    script(mesh, "lead", "@legal review it", "All fine", aliases=["boss"])
    script(mesh, "legal", "ß" * 5000 + " the Straße clause 合同条款 isn’t Ann's")
    async with mesh:
        await mesh.ask("broken", "fail", peer="bob")
        await mesh.ask("lead", "lease", attachments=[Attachment("flat.pdf", b"x")])
        middle = time.time()
        await gather(*(mesh.ask("echo", "other", peer=number) for number in range(100)))
        for filters in ({"status": "failed"}, {"peer": "bob"}, {"agent": "broken"}):
            assert await texts(mesh, **filters) == ["fail"]
        assert await texts(mesh, agent="legal") == await texts(mesh, agent="boss") == ["lease"]
        for words in ("STRASSE", "clause ｌｅａｓｅ", "条款", "flat.pdf"):
            assert await texts(mesh, words) == ["lease"]
        for words in ('"the clause"', "“the clause”", "‘clause’", "「合同」", "isn't", "Ann’s"):
            assert await texts(mesh, words) == ["lease"]
        assert await texts(mesh, '"') == []
        assert await texts(mesh, "clause other") == await texts(mesh, "lease", status="failed") == []
        assert await texts(mesh, since=middle) == ["other"] * 100
        (row,) = (await mesh.history.find("clause")).rows
    assert row.match.startswith("…") and "the Straße clause" in row.match[:60]


@pytest.mark.parametrize("limit", [1, 3, 50])
async def test_pages_hold_each_chain_once_in_the_order_in_which_they_began(mesh, limit):
    """An ask is logged only as it ends, so its place in the stream says little."""
    script(mesh, "echo", echo)
    script(mesh, "slow", slow := Gate())
    script(mesh, "stuck", stuck := Gate())
    async with mesh, anyio.create_task_group() as tasks:
        for number in range(12):
            if number in (1, 2):
                tasks.start_soon(mesh.ask, *(("slow", "1") if number == 1 else ("stuck", "2")))
                await (slow if number == 1 else stuck).reached()
            else:
                await mesh.result(await mesh.send("echo", str(number)))
        slow.open()
        await until(lambda: texts(mesh, agent="slow", status="completed"))
        expected = [str(number) for number in reversed(range(12))]
        assert await texts(mesh, limit=limit) == expected
        first = await mesh.history.find(limit=2)
        stuck.open()
        await until(lambda: texts(mesh, agent="stuck", status="completed"))
        await mesh.ask("echo", "newer")
        rest = await mesh.history.find(cursor=first.cursor)
    assert [row.text for row in first.rows + rest.rows] == expected


async def test_a_backlog_with_no_logs_is_paged_too(mesh, monkeypatch):
    monkeypatch.setattr(walk, "_MOST_HELD", 3)
    script(mesh, "stuck", stuck := Gate())
    async with mesh, anyio.create_task_group() as tasks:
        for number in range(30):
            tasks.start_soon(mesh.ask, "stuck", str(number))

        async def all_wait():
            return len(await texts(mesh)) == 30

        await until(all_wait)
        for status in (None, "open"):
            found = await pages(mesh, limit=10, status=status)
            assert sorted(int(row.text) for page in found for row in page.rows) == list(range(30))
            assert [len(page.rows) for page in found] == [10, 10, 10]
        stuck.open()


async def test_open_chains_say_who_is_awaited_and_since_when(mesh):
    script(mesh, "stuck", stuck := Gate())
    script(mesh, "curious", lambda turn: turn.ask_user("Which?", ["a", "b"]))
    async with mesh, anyio.create_task_group() as tasks:
        tasks.start_soon(mesh.ask, "stuck", "first")
        await stuck.reached()
        queued = await mesh.send("stuck", "second")
        asking = await mesh.send("curious", "third", questions=True)
        (question,) = await until(lambda: mesh.questions(asking))
        rows = (await mesh.history.find()).rows
        assert [row.status for row in rows] == ["waiting", "queued", "running"]
        assert (await mesh.history.find(status="open")).rows == rows
        assert await texts(mesh, status="queued") == await texts(mesh, "second") == ["second"]
        wholes = [await mesh.history.get(row.chain[:8]) for row in rows]
        assert [[(work.agent, work.status, work.since) for work in whole.open] for whole in wholes] == [
            [("curious", "waiting", wholes[0].messages[1].time)],
            [("stuck", "queued", rows[1].time)],
            [("stuck", "running", rows[2].time)],
        ]
        assert (wholes[0].questions, wholes[0].ended) == ((question,), None)
        await mesh.stop(queued)
        assert await texts(mesh, status="open") == ["third", "first"]
        stuck.open()


async def test_a_transcript_is_whole_and_gives_its_files(mesh):
    long, files = "word " * 200_000 + "end", [Attachment("a.txt", b"same"), Attachment("b.txt", b"same")]
    script(mesh, "writer", Reply(long, attachments=files))
    async with mesh:
        result = await mesh.ask("writer", "x" * 5000)
        whole = await mesh.history.get(result.chain[:8].upper())
        assert [line.text for line in whole.messages] == [whole.text, long] == ["x" * 5000, long]
        assert [(file.name, file.size) for file in whole.messages[1].files] == [("a.txt", 4), ("b.txt", 4)]
        assert [await mesh.history.file(whole.chain, file.ref) for file in whole.messages[1].files] == files
        assert await texts(mesh, "end") == ["x" * 200 + "…"]
        with pytest.raises(NoSuchChain, match="has no file"):
            await mesh.history.file(whole.chain, "other")
    assert whole.time < whole.ended <= time.time()


async def test_a_wide_chain_is_searched_through_its_patches(make_mesh):
    mesh = make_mesh(max_turns=100)

    async def spread(turn):
        for number in range(40):
            await turn.send("hand", f"part-{number}.")

    script(mesh, "boss", spread, "done")
    script(mesh, "hand", "did it")
    async with mesh:
        await mesh.ask("boss", "go")
        assert await texts(mesh, "part-0. part-25. part-39.") == ["go"]


async def test_a_prefix_must_name_one_chain(mesh):
    script(mesh, "echo", echo)
    async with mesh:
        starts = [(await mesh.ask("echo", "hi")).chain[0] for _ in range(17)]
        shared = max(starts, key=starts.count)
        with pytest.raises(UsageError, match=f"{starts.count(shared)} chains begin with '{shared}'"):
            await mesh.history.get(shared)
        for unknown in ("", "*", ">", "xyz", "0" * 32, "a b" * 20):
            with pytest.raises(NoSuchChain):
                await mesh.history.get(unknown)


async def test_a_prefix_finds_an_old_chain_and_reads_no_text_on_the_way(mesh, monkeypatch):
    monkeypatch.setattr("agentmesh.control.history.history._ENTRIES_PAST_A_MATCH", 10)
    script(mesh, "echo", echo)
    async with mesh:
        old = (await mesh.ask("echo", "old")).chain
        await store_copies(mesh, (await mesh.ask("echo", "x" * 10_000)).chain, 500)
        new = (await mesh.ask("echo", "new")).chain
        sizes = []
        for chain in (old, new):
            with received_by(mesh) as got:
                assert (await mesh.history.get(chain[:8])).chain == chain
            sizes.append(list(got))
    assert len(sizes[1]) < 500 < len(sizes[0]) and sum(sizes[0]) < 50 * 10_000


async def test_log_text_off_leaves_no_text_and_says_why(make_mesh):
    mesh = make_mesh(log_text=False)
    script(mesh, "curious", lambda turn: turn.ask_user("private?", ["private"]))
    async with mesh:
        files = [Attachment("private.txt", b"x")]
        chain = await mesh.send("curious", "private", attachments=files, questions=True)
        await until(lambda: mesh.questions(chain))
        for shown in (await mesh.history.find(), await mesh.history.get(chain)):
            assert chain in repr(shown) and "private" not in repr(shown) and "log_text" in shown.withheld
        for refused in (mesh.history.find("private"), mesh.history.file(chain, "")):
            with pytest.raises(UsageError, match="log_text"):
                await refused


async def test_a_secret_is_neither_shown_nor_found(mesh):
    register_secret("history-secret-1")
    script(mesh, "echo", echo)
    async with mesh:
        chain = (await mesh.ask("echo", "key history-secret-1")).chain
        assert (await texts(mesh, "key"), await texts(mesh, "history-secret")) == (["key ***"], [])
        assert [line.text for line in (await mesh.history.get(chain)).messages] == ["key ***"] * 2


async def test_an_agent_has_no_history(mesh):
    async def pry(turn):
        with pytest.raises(Refused, match="can't read the history"):
            await mesh.history.find()
        return "refused"

    script(mesh, "nosy", pry)
    async with mesh:
        assert (await mesh.ask("nosy", "go")).text == "refused"


async def test_bad_arguments_are_named(mesh):
    script(mesh, "echo", echo)
    async with mesh:
        for name, value in [("status", "done"), ("limit", 0), ("limit", 1001), ("cursor", "1.2.>")]:
            with pytest.raises(UsageError, match=name):
                await mesh.history.find(**{name: value})
        assert (await mesh.history.find()).rows == ()
        await mesh.ask("echo", "hi")
        assert len((await mesh.history.find(cursor=f"0.{10**18}")).rows) == 1


async def test_a_damaged_entry_hides_no_other_chain(mesh):
    script(mesh, "echo", echo)
    async with mesh:
        await mesh.ask("echo", "before")
        bus = mesh._services.bus
        await bus.streams.put(bus.layout.chains.subject("0" * 32), b"not JSON")
        await mesh.ask("echo", "after")
        assert await texts(mesh) == ["after", "before"]


async def test_a_rare_match_costs_a_bounded_page_and_its_answer_may_lie_on_another(mesh, monkeypatch):
    monkeypatch.setattr(walk, "MOST_EFFORT", 10)
    script(mesh, "echo", echo)
    script(mesh, "slow", slow := Gate("needle"))
    async with mesh:
        chain = await mesh.send("slow", "question")
        await store_copies(mesh, (await mesh.ask("echo", "hay")).chain, 37)
        slow.open()
        await mesh.result(chain)
        assert [len(page.rows) for page in await pages(mesh, "needle")] == [0, 0, 0, 1]


def test_the_blocking_client_has_the_history(mesh):
    script(mesh, "echo", echo)
    with sync.connect(mesh) as client:
        chain = client.ask("echo", "hi").chain
        assert client.history.find("hi").rows[0].chain == client.history.get(chain[:8]).chain == chain


@pytest.mark.slow
async def test_the_first_page_costs_the_same_with_100_000_chains_as_with_1_000(mesh, nats_url, mesh_name):
    script(mesh, "echo", echo)
    script(mesh, "stuck", stuck := Gate())

    async def cost(**filters):
        async with connect(nats=nats_url, name=mesh_name) as client:
            with requests_of(client) as requests, received_by(client) as sizes:
                rows = (await client.history.find(**filters)).rows
            return len(rows), len(requests), sum(sizes)

    async with mesh:
        await mesh.send("stuck", "oldest")
        await stuck.reached()
        chain = (await mesh.ask("echo", "hi")).chain
        await store_copies(mesh, chain, 1_000)
        few = [await cost(), await cost(status="open")]
        await store_copies(mesh, chain, 99_000)
        many = [await cost(), await cost(status="open")]
    assert [rows for rows, _, _ in few + many] == [50, 1, 50, 1]
    for (_, requests, size), (_, more_requests, more_size) in zip(few, many, strict=True):
        assert 0 < more_requests <= 1.5 * requests < 45 and 0 < more_size <= 1.5 * size
    assert many[0][2] > 50 * 500, "The bytes of the rows were not counted."
