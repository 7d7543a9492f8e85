import json

import anyio
import nats
import pytest

from agentmesh import Attachment, Mesh, NotRunning, Refused, UnknownAgent, UsageError, connect
from agentmesh.envelope import MAX_TEXT_BYTES
from agentmesh.redaction import register_secret
from tests.scripted import Gate, echo, gather, script, stored_events
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_a_mesh_needs_no_settings_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    mesh = Mesh()
    script(mesh, "poet", echo)
    async with mesh:
        assert (await mesh.ask("poet", "spring")).text == "spring"
    assert list(tmp_path.iterdir()) == []


async def test_an_error_in_the_body_comes_out_as_it_is(mesh):
    with pytest.raises(KeyError):
        async with mesh:
            raise KeyError


async def test_a_result_can_be_read_later_by_another_client(mesh, nats_url, mesh_name):
    script(mesh, "poet", echo)
    async with mesh:
        asked = await mesh.ask("poet", "spring")
    async with connect(nats=nats_url, name=mesh_name) as client:
        assert await client.result(asked.chain, timeout=0) == asked


async def test_a_timeout_only_says_that_the_waiter_gave_up(mesh):
    script(mesh, "poet", gate := Gate())
    async with mesh:
        early = await mesh.ask("poet", "spring", timeout=0.05)
        await gate.reached()
        assert (early.status, (await mesh.result(early.chain, timeout=0)).status) == ("timeout", "timeout")
        gate.open()
        assert (await mesh.result(early.chain)).text == "done"


async def test_giving_up_can_stop_the_chain(mesh):
    script(mesh, "poet", Gate())
    async with mesh:
        early = await mesh.ask("poet", "spring", timeout=0.05, stop_if_abandoned=True)
        assert (await mesh.result(early.chain)).reason == "cancelled"


async def test_the_same_id_from_one_origin_is_one_chain(mesh):
    turns = script(mesh, "poet", echo)
    async with mesh:
        chains = await gather(*(mesh.send("poet", "spring", id=7) for _ in range(5)))
        again = await mesh.ask("poet", "other words", id="7")
        bobs = await mesh.ask("poet", "autumn", id=7, peer="bob")
    assert set(chains) == {again.chain} != {bobs.chain}
    assert (again.text, [turn.text for turn in turns]) == ("spring", ["spring", "autumn"])


async def test_mistakes_are_named(mesh, nats_url):
    script(mesh, "poet", echo)
    with pytest.raises(UsageError, match="async with"):
        await mesh.ask("poet", "hi")
    with pytest.raises(UsageError, match="plain def"):
        mesh.on_event(anyio.sleep)
    async with mesh:
        with pytest.raises(UnknownAgent, match="Did you mean 'poet'"):
            await mesh.ask("peot", "hi")
        with pytest.raises(UsageError, match="no chain"):
            await mesh.result("no such > chain")
        with pytest.raises(UsageError, match="must be text"):
            await mesh.ask("poet", b"hi")
    with pytest.raises(NotRunning, match="never-ran"):
        async with connect(nats=nats_url, name="never-ran"):
            pass


async def test_any_id_works_and_has_a_session_of_its_own(mesh):
    peers = ["a.b", "a b", "*", ">", "", "Ann", "ann", "用户", "a\r\nPUB x 0", "\0", "x" * 1000]
    turns = script(mesh, "助手", lambda turn: f"<{turn.origin.peer}>")
    async with mesh:
        results = await gather(*(mesh.ask("助手", "hi", peer=peer) for peer in peers))
    assert [result.text for result in results] == [f"<{peer}>" for peer in peers]
    assert len({turn.session_key for turn in turns}) == len(peers)


async def test_text_that_cannot_be_encoded_is_mended(mesh):
    script(mesh, "poet", lambda turn: turn.text + "\udc00")
    async with mesh:
        assert (await mesh.ask("poet", "a\ud800b")).text == "a\ufffdb\ufffd"


async def test_text_larger_than_a_nats_message_travels_whole(mesh):
    text = "长" * 400_000
    script(mesh, "alpha", lambda turn: turn.ask("beta", turn.text))
    script(mesh, "beta", echo)
    async with mesh:
        assert (await mesh.ask("alpha", text)).text == text


async def test_a_reply_too_long_for_a_message_comes_as_a_file(mesh):
    script(mesh, "poet", text := "x" * (MAX_TEXT_BYTES + 1))
    async with mesh:
        result = await mesh.ask("poet", "go")
    assert [file.data for file in result.attachments] == [text.encode()]


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "x" * (MAX_TEXT_BYTES + 1)},
        {"text": "hi", "attachments": [Attachment("a", b"")] * 33},
        {"text": "hi", "peer": "x" * 1025},
    ],
    ids=["text", "files", "id"],
)
async def test_what_is_too_large_is_refused_and_leaves_an_event(mesh, arguments):
    script(mesh, "poet", echo)
    async with mesh:
        with pytest.raises(Refused) as refusal:
            await mesh.send("poet", **arguments)
        assert refusal.value.reason == (await stored_events(mesh, "dropped"))[0].reason == "too_large"


async def test_a_full_backlog_refuses_new_messages_and_loses_none(make_mesh):
    mesh = make_mesh(max_backlog=5)
    script(mesh, "poet", gate := Gate())
    async with mesh:
        chains = [await mesh.send("poet", "hi", id=n) for n in range(5)]
        with pytest.raises(Refused, match="max_backlog = 5"):
            await mesh.send("poet", "one too many")
        assert await mesh.send("poet", "hi", id=0) == chains[0]
        chains.append(await mesh.send("poet", "hi", peer="bob"))
        gate.open()
        assert [(await mesh.result(chain)).text for chain in chains] == ["done"] * 6
        assert [(await mesh.ask("poet", "hi")).text for _ in range(12)] == ["done"] * 12


async def test_full_storage_refuses_new_work_and_lets_accepted_work_finish(make_mesh):
    mesh = make_mesh(max_storage="100KB")
    script(mesh, "poet", gate := Gate("y" * 200_000))
    async with mesh:
        chain = await mesh.send("poet", "x" * 60_000)
        with pytest.raises(Refused, match="max_storage"):
            await mesh.send("poet", "x" * 60_000)
        gate.open()
        assert len((await mesh.result(chain)).text) == 200_000


async def test_events_tell_the_story_live_and_afterwards(mesh):
    script(mesh, "poet", echo)
    async with mesh:
        await mesh.ask("poet", "before")
        live, events = [], mesh.events()
        result = await mesh.ask("poet", "spring")
        async with events as stream:
            async for event in stream:
                live.append(event)
                if event.type == "chain_ended":
                    break
        assert [event async for event in mesh.events(chain=result.chain, follow=False)] == live
    assert [(event.type, event.text) for event in live] == [
        ("message", "spring"),
        ("turn_started", "spring"),
        ("turn_ended", ""),
        ("message", "spring"),
        ("chain_ended", ""),
    ]


async def test_text_can_be_kept_out_of_events_and_logs(make_mesh, caplog):
    mesh = make_mesh(log_text=False)
    script(mesh, "alpha", "@beta private", may_call=["beta"])
    script(mesh, "beta", RuntimeError("can't parse private"))
    async with mesh:
        await mesh.ask("alpha", "private")
        await stored_events(mesh, "chain_ended")
        assert (
            "private" not in repr([event async for event in mesh.events(since=0, follow=False)]) + caplog.text
        )


async def test_no_secret_reaches_a_notice_an_event_or_a_log(mesh, caplog):
    register_secret(secret := "sk-" + "hunter2" * 2)
    script(mesh, "poet", lambda turn: {}[f"{secret} {turn.tools.token} https://ann:{'pw' * 2}@host"])
    async with mesh:
        result = await mesh.ask("poet", "go")
        seen = repr(await stored_events(mesh, "message", 2)) + repr(result) + caplog.text
    assert "poet failed: KeyError" in result.notices[0].text
    assert not any(leak in seen for leak in ("hunter2hunter2", "am1.", "pwpw"))


async def test_status_counts_what_runs_and_what_waits(mesh):
    script(mesh, "poet", "quick", gate := Gate())
    async with mesh:
        await mesh.ask("poet", "hi")
        for _ in range(3):
            await mesh.send("poet", "hi")
        await gate.reached()
        status = await mesh.status()
    assert [(c.name, c.state, c.running, c.waiting) for c in status.connectors] == [("poet", "up", 1, 2)]
    assert [turn.agent for node in status.nodes for turn in node.turns] == ["poet"]


@pytest.mark.parametrize(
    ("policy", "person_says", "approved", "asked"),
    [
        ("ask", True, True, 1),
        ("ask", False, False, 1),
        ("ask", None, False, 0),
        ("allow", False, True, 0),
        ("deny", True, False, 0),
    ],
)
async def test_an_approval_goes_to_the_person_however_deep(mesh, policy, person_says, approved, asked):
    questions = []

    async def careful(turn):
        return str(await turn.approve("rm -rf build?"))

    async def person(approval):
        questions.append((approval.agent, approval.origin.peer, approval.question))
        return person_says

    script(mesh, "alpha", "@beta clean up", echo)
    script(mesh, "beta", lambda turn: turn.ask("gamma", "clean up"))
    script(mesh, "gamma", careful, approvals=policy)
    async with mesh:
        result = await mesh.ask(
            "alpha", "go", peer="ann", on_approval=None if person_says is None else person
        )
    assert (result.text, questions) == (str(approved), [("gamma", "ann", "rm -rf build?")] * asked)


async def test_an_unanswered_approval_is_denied(mesh):
    async def careful(turn):
        return str(await turn.approve("rm -rf build?"))

    script(mesh, "alpha", careful, question_timeout=0.1)
    async with mesh:
        assert (await mesh.ask("alpha", "go", on_approval=lambda _: anyio.sleep_forever())).text == "False"


async def test_a_bare_nats_client_can_ask(mesh, nats_url, mesh_name):
    script(mesh, "poet", lambda turn: f"{turn.origin.peer}: {turn.text}")
    script(mesh, "slow", gate := Gate())
    client = await nats.connect(nats_url)

    async def ask(agent, body):
        answer = await client.request(f"agentmesh.{mesh_name}.ask.{agent}", body, timeout=30)
        return (answer.headers or {}).get("Nats-Service-Error-Code"), json.loads(answer.data)

    async with mesh, anyio.create_task_group() as tasks:
        tasks.start_soon(ask, "slow", b"blocks nobody")
        await gate.reached()
        assert (await ask("poet", "春".encode()))[1]["text"] == "local: 春"
        assert (await ask("poet", b'{"text": "hi", "peer": 42}'))[1]["text"] == "42: hi"
        assert (await ask("poet", b'{"weather": "fine"}'))[1]["text"] == 'local: {"weather": "fine"}'
        assert (await ask("peot", b"hi"))[0] == "404"
        for bad in (
            b"",
            b"\xff",
            b'{"text": 1}',
            b'{"text": "hi", "pear": 1}',
            b'{"text": "hi", "timeout": "x"}',
        ):
            code, body = await ask("poet", bad)
            assert code == "400" and body["error"]

        async def discovered():
            info = json.loads((await client.request("$SRV.INFO.agentmesh", b"")).data)
            return info["metadata"] == {"mesh": mesh_name} and info

        assert (await until(discovered))["endpoints"][0]["subject"] == f"agentmesh.{mesh_name}.ask.*"
        gate.open()
    await client.close()
