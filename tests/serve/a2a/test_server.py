"""The official SDK's client against the ``a2a-server`` channel."""

import subprocess
import sys

import anyio
import httpx
import pytest
from a2a.helpers import new_data_part
from a2a.types import Part, SubscribeToTaskRequest, TaskState
from a2a.utils.errors import (
    InternalError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToDict
from starlette.responses import Response

from agentmesh import Attachment, Reply
from agentmesh.serve import listener
from agentmesh.serve.api_channel import MAX_BODY_BYTES
from tests.serve.a2a.partner import answer, partner, request, said, serve, state
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def turns(mesh):
    """The turns of the agent "desk", which does what its message says."""
    turns = []

    @mesh.agent("desk", description="Answers partners")
    async def desk(turn):
        turns.append(turn)
        match turn.text:
            case "hang":
                await anyio.sleep_forever()
            case "fail":
                raise RuntimeError("no table /srv/payroll")
            case "ask":
                colour = await turn.ask_user("Which colour?", ["red", "blue"])
                return f"{colour} {await turn.ask_user('Which size?')}"
            case "approve":
                return f"approved: {await turn.approve('Delete it?')}"
            case "nothing":
                return None
        return Reply(f"<{turn.text}>", turn.attachments)

    return turns


async def test_a_context_is_a_session_and_a_task_is_a_chain(mesh, turns):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme, partner(server, "desk", "bolt") as bolt:
        first = await acme.send("one")
        await acme.send("/stop", context_id=first.context_id)
        await acme.send("another")
        await bolt.send("two", context_id=first.context_id)
        silent = await acme.send("nothing")

        assert (state(first), answer(first)) == ("completed", "<one>")
        assert (await mesh.result(first.id)).text == "<one>"
        assert (state(silent), list(silent.artifacts)) == ("completed", [])
        assert answer(await acme.send("approve")) == "approved: False"
    keys = [turn.session_key for turn in turns[:4]]
    assert turns[1].text == "/stop"
    assert keys[0] == keys[1] and len(set(keys)) == 3


async def test_one_token_never_sees_anothers_task(mesh, turns):
    server = serve(mesh)
    mesh.agent("other")(lambda turn: "")
    async with mesh, partner(server, "desk") as acme:
        task = await acme.send("ask")
        own_chain = await mesh.send("desk", "hang")
        for agent, name, id in [("desk", "bolt", task.id), ("other", "acme", task.id)]:
            async with partner(server, agent, name) as stranger:
                for attempt in (
                    stranger.get(id),
                    stranger.get(own_chain),
                    stranger.get("*"),
                    stranger.cancel(id),
                    stranger.send("red", task_id=id),
                    anext(stranger.streaming.subscribe(SubscribeToTaskRequest(id=id))),
                ):
                    with pytest.raises(TaskNotFoundError):
                        await attempt
                assert (await stranger.list(context_id=task.context_id)).total_size == 0
        assert state(await acme.get(task.id)) == "input_required"


async def test_questions_are_answered_once_each_and_across_a_restart(make_mesh):
    def node():
        mesh = make_mesh()

        @mesh.agent("desk")
        async def desk(turn):
            colour = await turn.ask_user("Which colour?", ["red", "blue"])
            return f"{colour} {await turn.ask_user('Which size?')}"

        return mesh, serve(mesh)

    mesh, server = node()
    async with mesh, partner(server, "desk") as acme:
        task = await acme.send("a shirt", message_id="m1")
        assert (state(task), said(task)) == ("input_required", "Which colour?\n1. red\n2. blue")
    mesh, server = node()
    async with mesh, partner(server, "desk") as acme:
        with pytest.raises(InvalidParamsError, match="another contextId"):
            await acme.send("2", task_id=task.id, context_id="other")
        for _ in range(2):
            assert said(await acme.send("2", task_id=task.id, message_id="m2")) == "Which size?"
        done = await acme.send("large", task_id=task.id, message_id="m3")
        assert answer(done) == "blue large"
        assert [message.message_id for message in done.history[::2]] == ["m1", "m2", "m3"]
        assert len((await acme.get(task.id, history_length=2)).history) == 2
        with pytest.raises(UnsupportedOperationError, match="has ended"):
            await acme.send("more", task_id=task.id)


async def test_a_repeat_is_one_task_but_other_words_are_never_lost(mesh, turns):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        tasks = [await acme.send(text, message_id="same") for text in ("one", "one", "two")]
    assert tasks[0].id == tasks[1].id != tasks[2].id
    assert [turn.text for turn in turns] == ["one", "two"]


@pytest.mark.parametrize(
    ("reply", "last"), [("Dear Ann, hello", (", hello", True)), ("No.", ("No.", False)), (None, ("", False))]
)
async def test_a_stream_has_the_draft_and_then_the_reply(mesh, reply, last):
    seen = anyio.Event()

    @mesh.agent("desk")
    async def desk(turn):
        while not seen.is_set():
            await turn.progress("cat /srv/payroll", kind="tool")
            await turn.progress("Dear Ann")
            await anyio.sleep(0.02)
        return reply

    server, events = serve(mesh), []
    async with mesh, partner(server, "desk") as acme:
        async for event in acme.streaming.send_message(request("write")):
            events.append(event)
            if event.HasField("artifact_update"):
                seen.set()
    chunks = [event.artifact_update for event in events if event.HasField("artifact_update")]
    assert [(chunk.artifact.parts[0].text, chunk.append) for chunk in chunks] == [("Dear Ann", False), last]
    assert (state(events[0].task), state(events[-1].status_update)) == ("working", "completed")
    assert "payroll" not in str(events)


async def test_hanging_up_cancels_nothing_and_a_cancel_ends_every_stream(mesh, turns):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        stream = acme.streaming.send_message(request("hang"))
        id = (await anext(stream)).task.id
        await stream.aclose()
        again = acme.streaming.subscribe(SubscribeToTaskRequest(id=id))
        assert state((await anext(again)).task) == "working"
        with pytest.raises(UnsupportedOperationError, match="has asked nothing"):
            await acme.send("faster", task_id=id)

        assert state(await acme.cancel(id)) == "canceled"
        assert [state(event.status_update) async for event in again] == ["canceled"]
        with pytest.raises(TaskNotCancelableError):
            await acme.cancel(id)


async def test_files_and_data_go_both_ways(mesh, turns):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        task = await acme.send(
            new_data_part({"count": 3}),
            Part(raw=bytes(range(256)), filename="../../a.bin"),
            Part(raw=b'{"ok": [1, 2]}', filename="data.json"),
            Part(raw=b'{"id": 12345678901234567891}', filename="data.json"),
        )
    text, binary, data, long_id = (artifact.parts[0] for artifact in task.artifacts)
    assert text.text == '<{"count": 3}>'
    assert (binary.filename, binary.raw) == ("a.bin", bytes(range(256)))
    assert MessageToDict(data.data) == {"ok": [1, 2]}
    assert long_id.raw == b'{"id": 12345678901234567891}'


async def test_data_that_is_large_or_deep_goes_as_a_file(mesh, turns):
    server = serve(mesh)
    files = [b"[%s0]" % (b"0," * 20_000), *(b'{"a":' * depth + b"1" + b"}" * depth for depth in (33, 40, 15))]
    async with mesh, partner(server, "desk") as acme:
        task = await acme.send(*(Part(raw=data, filename="data.json") for data in files))
    *raw, shallow = (artifact.parts[0] for artifact in task.artifacts[1:])
    assert [part.raw for part in raw] == files[:3] and shallow.HasField("data")


async def test_a_file_by_url_comes_only_from_where_the_owner_allows(mesh, turns):
    asked = []

    async def files(scope, receive, send):
        asked.append(scope["path"])
        moved = scope["path"].endswith("moved")
        await Response(b"figures", 302 if moved else 200, {"Location": "/private/a"})(scope, receive, send)

    socket = listener.bind("127.0.0.1:0")
    base = listener.url_of(socket)
    server = serve(mesh, fetch_from=f"{base}/shared")
    async with listener.running(files, socket), mesh, partner(server, "desk") as acme:
        await acme.send(Part(url=f"{base}/shared/a", filename="a.csv"))
        for path in (
            "private/a",
            "shared2/a",
            "shared/../a",
            "shared/%2e%2e/a",
            "shared/..%5Ca",
            "shared/moved",
        ):
            with pytest.raises(InvalidParamsError, match=r"a\.csv was not fetched"):
                await acme.send(Part(url=f"{base}/{path}", filename="a.csv"))
    assert [turn.attachments for turn in turns] == [(Attachment("a.csv", b"figures"),)]
    assert asked == ["/shared/a", "/shared/moved"]


async def test_nothing_is_fetched_past_the_rate_limit(mesh, turns, monkeypatch):
    fetched = []

    async def fetch(url, allowed):
        fetched.append(url)
        return b"figures"

    monkeypatch.setattr("agentmesh.builtin.a2a.links.fetch", fetch)
    monkeypatch.setattr("agentmesh.channels.inbox.current_minute", lambda: 1)
    server, file = serve(mesh, {"max_per_minute": 2}), Part(url="http://127.0.0.1:1/a", filename="a.csv")
    async with mesh, partner(server, "desk") as acme:
        asking = await acme.send("ask")
        states = [state(await acme.send(file)) for _ in range(2)]
        with pytest.raises(InternalError, match="max_per_minute"):
            await acme.send(file, task_id=asking.id)
        assert "Which size?" in said(await acme.send("red", task_id=asking.id))
    assert states == ["completed", "rejected"]
    assert len(fetched) == 1


async def test_tasks_are_listed_newest_first_in_pages(mesh, turns):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        ids = [(await acme.send(text, context_id=text[0])).id for text in ("a1", "b1", "a2", "ask")]
        first = await acme.list(page_size=3)
        rest = await acme.list(page_size=3, page_token=first.next_page_token, include_artifacts=True)
        assert [task.id for task in (*first.tasks, *rest.tasks)] == ids[::-1]
        assert (first.total_size, rest.next_page_token, answer(rest.tasks[0])) == (4, "", "<a1>")
        assert not first.tasks[1].artifacts
        done = await acme.list(context_id="a", status=TaskState.TASK_STATE_COMPLETED)
        assert [task.id for task in done.tasks] == [ids[2], ids[0]]
        assert (await acme.list(status_timestamp_after=first.tasks[1].status.timestamp)).total_size == 2
        with pytest.raises(InvalidParamsError):
            await acme.list(page_token="nonsense")


async def test_a_partner_learns_the_code_of_a_failure_and_no_more(mesh, turns, monkeypatch):
    monkeypatch.setattr("agentmesh.channels.inbox.current_minute", lambda: 1)
    server = serve(mesh, {"max_per_minute": 1})
    async with mesh, partner(server, "desk") as acme, partner(server, "desk", "bolt") as bolt:
        failed, refused = await acme.send("fail"), await acme.send("again")
        assert (state(failed), said(failed)) == ("failed", "The agent failed (agent_error).")
        assert "payroll" not in str(failed) and "payroll" in (await mesh.result(failed.id)).notices[0].text
        assert (state(refused), refused.metadata["agentmesh"]["reason"]) == ("rejected", "rate_limited")
        assert answer(await bolt.send("hi")) == "<hi>"

        async def broken(*arguments, **keywords):
            raise OSError("/srv/payroll is full")

        monkeypatch.setattr(server.client, "so_far", broken)
        with pytest.raises(InternalError, match=r"^The mesh can't do that now"):
            await acme.get(failed.id)


async def test_what_is_said_in_a_handover_stays_inside(mesh):
    prompts = []

    @mesh.agent("desk")
    async def desk(turn):
        prompts.append(turn.prompt)
        return "The figure is 7." if turn.kind == "result" else "One moment.\n\n@clerk look up the payroll"

    mesh.agent("clerk")(lambda turn: "payroll: 7")
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        task = await acme.send("go")
    assert answer(task) == "The figure is 7." and "payroll" not in str(task)
    assert "has not seen it" in prompts[-1]


async def test_bad_requests_get_the_protocols_errors(mesh, turns, caplog):
    mesh.agent("vault")(lambda turn: "secret")
    server = serve(mesh, {"may_call": ["desk"]})
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MessageToDict(request("hi"))}

    def code(response):
        return response.status_code, response.json()["error"]["code"]

    async with mesh, partner(server, "desk") as acme:
        url, post = f"{server.url}/agents/desk", acme.http.post
        assert code(await post(url, content=b"{nope")) == (200, -32700)
        assert code(await post(url, content=b"\xff\xfe{")) == (200, -32700)
        assert code(await post(url, json=call | {"params": {"message": {}}})) == (200, -32602)
        assert code(await post(url, json=call, headers={"Content-Type": "text/plain"})) == (200, -32005)
        assert code(await post(url, json=call, headers={"A2A-Version": "7.0"})) == (200, -32009)
        assert code(await post(url, json=call, headers={"Authorization": "Bearer no"})) == (401, -32600)
        crumbs = {"message": call["params"]["message"] | {"parts": [{"text": "a"}] * 60_000}}
        assert code(await post(url, json=call | {"params": crumbs})) == (413, -32600)
        hidden, unknown = [await post(f"{server.url}/agents/{name}", json=call) for name in ("vault", "who")]
        assert (code(hidden), hidden.text) == ((404, -32600), unknown.text)
        for fields in ({"context_id": "x" * 2000}, {"metadata": {"agentmesh": {"hopsLeft": "many"}}}):
            with pytest.raises(InvalidParamsError):
                await acme.send("hi", **fields)
        assert "4 MiB" in said(await acme.send("x" * (4 * 2**20 + 1)))

        async with await anyio.connect_tcp("127.0.0.1", httpx.URL(url).port) as raw:
            head = (
                f"POST /agents/desk HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.tokens['acme']}\r\n"
            )
            await raw.send(
                f"{head}Connection: close\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n\r\n".encode()
            )
            refusal = b"".join([block async for block in raw])
        assert refusal.startswith(b"HTTP/1.1 413") and b"-32600" in refusal

        assert turns == []
        assert not [record for record in caplog.records if record.name.startswith("a2a.server")]
        del acme.http.headers["A2A-Version"]
        assert (await post(f"{url}/", json=call)).json()["result"]["task"]["artifacts"]


async def test_a_slow_client_is_told_so_and_delays_nobody(mesh, turns, monkeypatch):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        head = f"POST /agents/desk HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.tokens['bolt']}\r\n"
        async with await anyio.connect_tcp("127.0.0.1", httpx.URL(server.url).port) as slow:
            await slow.send(f"{head}Content-Length: 100\r\n\r\n{{".encode())
            assert answer(await acme.send("hi")) == "<hi>"
            monkeypatch.setattr("agentmesh.serve.api_channel._LONGEST_SILENCE", 0.05)
            await slow.send(b" ")
            refusal = b"".join([block async for block in slow])
    assert refusal.startswith(b"HTTP/1.1 408") and b"-32600" in refusal


@pytest.mark.parametrize(("public", "status"), [(True, 200), (False, 401)])
async def test_a_card_says_where_to_call(mesh, turns, public, status):
    server = serve(mesh, public_cards=public)
    async with mesh, httpx.AsyncClient(trust_env=False, verify=False) as http:
        url = f"{server.url}/agents/desk/.well-known/agent-card.json"
        server.public_url = "https://mesh.example/a2a/"
        assert (await http.get(url)).status_code == status
        assert (await http.get(url, headers={"Host": "[broken"})).status_code == status
        card = (await http.get(url, headers={"Authorization": "Bearer acme-secret"})).json()
    assert (card["name"], card["description"]) == ("desk", "Answers partners")
    assert [way["url"] for way in card["supportedInterfaces"]] == ["https://mesh.example/a2a/agents/desk"]


async def test_a_task_that_is_not_waited_for_is_there_later(mesh, turns):
    server = serve(mesh)
    async with mesh, partner(server, "desk") as acme:
        id = (await acme.send("later", wait=False)).id

        async def reply():
            return answer(await acme.get(id))

        assert await until(reply) == "<later>"


def test_the_sdk_is_loaded_only_when_needed_and_its_extra_is_named():
    code = """
import sys, agentmesh
from agentmesh.config.discovery import load_connector
agentmesh.Mesh()
assert not [name for name in sys.modules if "a2a" in name.split(".")]
sys.modules["a2a"] = None
for type in ("a2a", "a2a-server"):
    try:
        load_connector(type)
    except agentmesh.ConfigError as error:
        print(error)
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.count("pip install '.[a2a]'") == 2
