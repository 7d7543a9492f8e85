import json
import logging
import secrets
import socket
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agentmesh import Mesh
from agentmesh.builtin.websocket import WebSocket
from agentmesh.builtin.websocket import channel as channel_module
from agentmesh.builtin.websocket import client as client_module
from agentmesh.builtin.websocket.frames import MAX_FRAME_BYTES
from agentmesh.connector import MAX_TEXT_BYTES, AgentConnector
from agentmesh.testing import ChannelContract, ChannelDriver
from tests.servers import free_port
from tests.waiting import until

pytestmark = pytest.mark.anyio

TOKEN = "a+token/for-the-tests"
QUIET = logging.Logger("client", logging.CRITICAL)


class Line:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, type="message", **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def read(self):
        with anyio.fail_after(60):
            return json.loads(await self.socket.recv())

    async def ask(self, type="message", **fields):
        await self.send(type, **fields)
        return await self.read()

    async def is_quiet(self):
        return await self.ask("ping") == {"type": "pong"}


@asynccontextmanager
async def dial(url, token=TOKEN, **options):
    headers = {"Authorization": f"Bearer {token}"} if token is not None else {}
    async with connect(url, additional_headers=headers, proxy=None, logger=QUIET, **options) as socket:
        yield Line(socket)


async def refusal(url, **options):
    with pytest.raises(InvalidStatus) as error:
        async with dial(url, **options):
            pass
    return error.value.response.status_code


class Driver(ChannelDriver):
    def __init__(self, channel, stack):
        self.channel, self.stack, self.question = channel, stack, None
        self.lines, self.shown = {}, {"ann": [], "bob": []}

    async def say(self, person, text, number):
        if person not in self.lines:
            self.lines[person] = await self.stack.enter_async_context(
                dial(f"{self.channel.url}?features=progress")
            )
        await self.lines[person].send(text=text, userId=person, id=number)

    async def say_as_stranger(self, text):
        assert await refusal(self.channel.url, token="wrong") == 401

    async def read(self, person):
        while (frame := await self.lines[person].read())["type"] == "progress":
            self.shown[person].append(frame.get("text", ""))
        self.question = frame.get("question", self.question)
        return frame["text"]

    async def press(self, person, option):
        await self.lines[person].send("answer", userId=person, question=self.question["id"], option=option)

    def drafts(self, person):
        return self.shown[person]


class TestWebSocket(ChannelContract):
    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}

    @pytest.fixture
    def connector(self):
        return WebSocket(listen="127.0.0.1:0", token=TOKEN)

    @pytest.fixture
    async def driver(self, connector):
        async with AsyncExitStack() as stack:
            yield Driver(connector, stack)


class Host(AgentConnector):
    """An agent whose host dials in."""

    @asynccontextmanager
    async def running(self, context):
        self.token = context.environment()["AGENTMESH_TOKEN"]
        yield

    async def take_turn(self, turn):
        return await self.script(turn)


@pytest.fixture(scope="module")
async def shared(nats_url):
    world = SimpleNamespace(
        mesh=Mesh(nats=nats_url, name=f"websocket-{secrets.token_hex(4)}", max_hops=3),
        main=WebSocket(listen="127.0.0.1:0", path="/ws", token=TOKEN, origins=["https://app.example"]),
        bots=WebSocket(listen="127.0.0.1:0", token=TOKEN, bot=True),
        closed=WebSocket(listen="127.0.0.1:0", token=""),
        host=Host(),
    )

    @world.mesh.agent("echo", concurrency=16)
    async def echo(turn):
        world.turns.append(turn)
        if turn.text.startswith("wait"):
            try:
                await world.release.wait()
            finally:
                world.ended.append(turn.text)
        if turn.text == "approve":
            return str(await turn.approve("May I?"))
        if turn.text == "stream":
            await turn.progress("Once upon a time")
            await world.release.wait()
        return f"heard {turn.text}"

    world.mesh.add("host", world.host)
    for name in ("main", "bots", "closed"):
        world.mesh.add(name, getattr(world, name), agent="echo")
    async with world.mesh:
        yield world


@pytest.fixture
async def world(shared):
    shared.turns, shared.ended, shared.release = [], [], anyio.Event()
    shared.url, shared.user = shared.main.url, secrets.token_hex(4)
    yield shared
    shared.release.set()


async def test_one_message_gets_one_frame(world):
    async with dial(f"{world.url}?token={TOKEN}", token=None) as line:
        for greeting in ("hello", "connected", "ack", "pong", "error"):
            await line.send(greeting, text="hi", userId=world.user)
        frame = await line.ask(text="hi", userId=42, userName="Ann", id=7, sessionId="s/1")
        assert await line.is_quiet()
    (turn,) = world.turns
    assert (turn.origin.name, turn.origin.thread, turn.origin.person) == ("Ann", "s/1", True)
    assert frame == {
        "type": "message",
        "kind": "reply",
        "from": "echo",
        "replyTo": 7,
        "userId": "42",
        "sessionId": "s/1",
        "text": "heard hi",
        "id": frame["id"],
        "chain": turn.chain,
    }


async def test_sessions_and_channels_keep_one_user_id_apart(world):
    for url, session in ((world.url, "a"), (world.url, "b"), (world.bots.url, "a")):
        async with dial(url) as line:
            await line.ask(text="hi", userId=world.user, sessionId=session)
    assert len({turn.session_key for turn in world.turns}) == 3


async def test_a_reply_goes_to_the_connection_that_asked(world):
    async with dial(world.url) as first, dial(world.url) as second:
        await first.send(text="wait", userId=world.user, id="a/n/1")
        await until(lambda: world.turns)
        await second.send(text="next", userId=world.user)
        assert await second.is_quiet()
        world.release.set()
        assert (await first.read())["replyTo"] == "a/n/1"
        assert (await second.read())["text"] == "heard next"


@pytest.mark.parametrize("naming", ["query", "hello", "repeat"])
async def test_replies_wait_for_a_user_who_reconnects(world, naming):
    async with dial(f"{world.url}?features=acks") as line:
        acks = [await line.ask(text=text, userId=world.user, id=text) for text in ("wait", "more")]
    async with dial(world.url) as nameless:
        world.release.set()
        await world.mesh.result(acks[1]["chain"], timeout=60)
        async with dial(world.url + (f"?userId={world.user}" if naming == "query" else "")) as line:
            if naming != "query":
                await line.send(
                    "hello" if naming == "hello" else "message", userId=world.user, text="more", id="more"
                )
            assert [(await line.read())["replyTo"] for _ in acks] == ["wait", "more"]
        assert await nameless.is_quiet()
    assert len(world.turns) == 2


async def test_what_a_client_sent_before_hanging_up_is_taken(world):
    texts = [f"note {number}" for number in range(12)]
    async with dial(world.url) as line:
        for text in ("wait", *texts):
            await line.send(text=text, userId=world.user)
    world.release.set()
    await until(lambda: len(world.turns) == 13)
    assert [turn.text for turn in world.turns[1:]] == texts


async def test_a_reply_is_not_written_into_a_dead_connection(world, monkeypatch):
    monkeypatch.setattr(client_module, "PING_TIMEOUT", 0.1)
    async with dial(f"{world.url}?features=acks") as dead:
        await dead.ask(text="wait", userId=world.user)
        dead.socket.transport.pause_reading()
        world.release.set()
        await until(lambda: not any(world.user in client.peers for client in world.main._clients.values()))
        dead.socket.transport.abort()
    monkeypatch.undo()
    async with dial(f"{world.url}?userId={world.user}") as line:
        assert (await line.read())["text"] == "heard wait"


async def test_a_client_is_not_dropped_because_the_mesh_is_behind_with_its_frames(world, monkeypatch):
    monkeypatch.setattr(client_module, "PING_TIMEOUT", 0.5)
    async with dial(f"{world.url}?features=acks&userId={world.user}") as line:
        await line.ask(text="wait")
        (client,) = (client for client in world.main._clients.values() if world.user in client.peers)
        submit, may_store = client.inbox.submit, anyio.Event()

        async def slowly(message):
            await may_store.wait()
            return await submit(message)

        monkeypatch.setattr(client.inbox, "submit", slowly)
        await line.send(text="stored slowly")
        for _ in range(10):
            await line.send("typing")
        await until(lambda: not client.socket.transport.is_reading())
        await line.send(text="not read yet")
        world.release.set()
        # The answer to the ping before the reply is behind those frames for longer than a ping may take.
        await anyio.sleep(3 * client_module.PING_TIMEOUT)
        monkeypatch.setattr(client_module, "PING_TIMEOUT", 60)
        may_store.set()
        frames = [await line.read() for _ in range(5)]
    replies = [frame["text"] for frame in frames if frame["type"] == "message"]
    assert replies == ["heard wait", "heard stored slowly", "heard not read yet"]


async def test_an_idle_connection_that_has_died_is_dropped(world, monkeypatch):
    def is_known():
        return any(world.user in client.peers for client in world.main._clients.values())

    monkeypatch.setattr(client_module, "PING_TIMEOUT", 0.5)
    async with dial(f"{world.url}?userId={world.user}") as dead:
        await until(is_known)
        dead.socket.transport.pause_reading()
        await until(lambda: not is_known())
        dead.socket.transport.abort()


async def test_progress_is_for_those_who_ask(world):
    async with dial(world.url) as line:
        assert await line.ask("hello", userId=world.user, features=["acks", "progress"]) == {"type": "ack"}
        await line.send(text="stream", id=1)
        while (frame := await line.read()).get("kind") != "text":
            pass
    assert (frame["type"], frame["from"], frame["replyTo"]) == ("progress", "echo", 1)
    assert frame["text"] == "Once upon a time"


@pytest.mark.parametrize("allow", [True, False])
async def test_only_the_asked_connection_can_approve(world, allow):
    async with dial(f"{world.url}?features=approvals") as line, dial(world.url) as other:
        question = await line.ask(text="approve", userId=world.user)
        assert (question["type"], question["text"]) == ("approval", "May I?")
        await other.send("approve", id=question["id"], allow=not allow)
        assert await other.is_quiet()
        assert (await line.ask("approve", id=question["id"], allow="yes"))["code"] == "bad_frame"
        assert (await line.ask("approve", id=question["id"], allow=allow))["text"] == str(allow)


async def test_an_approval_is_denied_if_the_client_hangs_up_or_takes_none(world):
    async with dial(f"{world.url}?features=approvals") as line:
        await line.ask(text="approve", userId=world.user)
    async with dial(f"{world.url}?userId={world.user}") as line:
        assert (await line.read())["text"] == "False"
        assert (await line.ask(text="approve"))["text"] == "False"


@pytest.mark.parametrize(
    "claim", [None, {"bot": True}, {"userName": "Host"}, {"from": "host"}, {"userId": "host"}]
)
async def test_a_bot_that_answers_everything_is_stopped(world, claim):
    message = {"text": "again", "userId": world.user, **(claim or {})}
    async with dial(world.url if claim else world.bots.url) as line:
        for _ in range(3):
            assert (await line.ask(**message))["kind"] == "reply"
        assert (await line.ask(**message))["reason"] == "max_hops"
        await line.ask("hello", features=["acks"])
        assert await line.ask(**message) == {"type": "ack"}
    assert [turn.origin.person for turn in world.turns] == [False] * 3


async def test_bad_frames_are_skipped_with_the_cause(world, caplog):
    message = {"type": "message", "text": "hi", "userId": world.user}
    bad = [
        ("not json", "JSON object"),
        (b"\xff\x00\xfe", "JSON object"),
        ("[1]", "JSON object"),
        ("9" * 10_000, "JSON object"),
        ("[" * 100_000, "nested"),
        ('{"x":' * 33 + "1" + "}" * 33, "nested"),
        ("{}", '"type"'),
        ('{"type": "mesage"}', "Valid: message"),
        ('{"type": "hello", "features": [{}]}', "acks"),
        ('{"type": "call", "id": 1, "tool": "list_agents"}', "agent's own token"),
        *(
            (json.dumps(message | {name: value}), f'"{name}"')
            for name, value in [
                ("text", 5),
                ("text", " "),
                ("userId", None),
                ("userId", True),
                ("id", "x" * 257),
            ]
        ),
    ]
    async with dial(world.url) as line:
        for data, words in bad:
            await line.socket.send(data)
            frame = await line.read()
            assert frame["type"] == "error"
            assert words in frame["text"]
        assert (await line.ask(**message | {"text": "cut \ud83d"}))["text"] == "heard cut \ufffd"
    assert caplog.text.count("Skipped a frame") == len(bad)


async def test_a_message_for_an_unknown_agent_is_answered(world):
    async with dial(world.url) as line:
        frame = await line.ask(text="hi", userId=world.user, to="ecko", id=1)
    assert frame["replyTo"] == 1
    assert "'echo'" in frame["text"]
    assert "chain" not in frame


async def test_too_much_text_gets_a_notice_and_too_large_a_frame_ends_the_connection(world):
    async with dial(world.url) as line:
        assert (await line.ask(text="x" * (MAX_TEXT_BYTES + 1), userId=world.user))["reason"] == "too_large"
        # The header alone is enough: the server does not wait for the rest.
        line.socket.transport.write(b"\x81\xff" + (MAX_FRAME_BYTES + 1).to_bytes(8) + bytes(4))
        with pytest.raises(ConnectionClosed, match="1009"):
            await line.read()
    assert world.turns == []


async def test_who_is_admitted_and_that_no_token_is_logged(world, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    assert await refusal(world.url, token=None) == 401
    assert await refusal(f"{world.url}?token=a-wrong-token-é", token=None) == 401
    assert await refusal(f"{world.url}/other?token={TOKEN}") == 404
    assert await refusal(f"{world.url}?features=all") == 400
    for origin in ("https://other.example", "null"):
        assert await refusal(world.url, origin=origin) == 403
    for token in (None, "", TOKEN):
        assert await refusal(world.closed.url, token=token) == 401
    for origin in ("https://app.example", f"http://{world.url.split('/')[2]}"):
        async with dial(world.url, origin=origin) as line:
            assert await line.is_quiet()
    async with dial(f"{world.closed.url}?token={world.host.token}", token=None) as line:
        assert await line.is_quiet()
        monkeypatch.setattr(channel_module, "MAX_CONNECTIONS", 1)
        assert await refusal(world.closed.url, token=world.host.token) == 503
    assert "The token is wrong" in caplog.text
    assert not [token for token in (TOKEN, "a-wrong-token", world.host.token) if token in caplog.text]


def ask_echo(text):
    return {"tool": "ask_agent", "arguments": {"agent": "echo", "text": text}}


async def test_an_agents_calls_run_at_once(world, monkeypatch):
    async with dial(world.url, world.host.token) as line:
        await line.send("call", id=1, **ask_echo("wait"))
        assert "still running" in (await line.ask("call", id=1, tool="list_agents"))["text"]
        assert await line.ask("call", id=2, **ask_echo("hi")) == {
            "type": "result",
            "id": 2,
            "text": "heard hi",
        }
        assert "echo" in (await line.ask("call", id=2, tool="list_agents"))["text"]
        assert (await line.ask("call", id=3, tool="post", arguments=[]))["code"] == "bad_frame"
        monkeypatch.setattr(client_module, "MAX_CALLS", 1)
        assert (await line.ask("call", id=4, tool="list_agents"))["code"] == "busy"
        world.release.set()
        assert await line.read() == {"type": "result", "id": 1, "text": "heard wait"}


async def test_cancelling_or_hanging_up_ends_the_callees_turn(world):
    async with dial(world.url, world.host.token) as line:
        for number in (1, 2):
            await line.send("call", id=number, **ask_echo(f"wait {number}"))
        await until(lambda: len(world.turns) == 2)
        await line.send("cancel", id=1)
        assert await until(lambda: world.ended) == ["wait 1"]
        assert await line.is_quiet()
    await until(lambda: "wait 2" in world.ended)


async def test_a_call_from_a_turn_belongs_to_its_chain(world):
    async def script(turn):
        turn.tools.bind("the host's session")
        async with dial(world.url, world.host.token) as line:
            return (await line.ask("call", id=1, session="the host's session", **ask_echo("hi")))["text"]

    world.host.script = script
    result = await world.mesh.ask("host", "go", timeout=60)
    assert (result.text, result.turns, world.turns[0].chain) == ("heard hi", 2, result.chain)


async def test_a_late_answer_waits_for_the_agent(world):
    async with dial(f"{world.url}?features=acks,calls-only", world.host.token) as line:
        for _ in range(2):
            assert (await line.ask(text="later", session=world.user, id="m1"))["type"] == "ack"
        assert (await line.ask(text="hi", to="nobody"))["code"] == "refused"
        await world.mesh.result((await until(lambda: world.turns))[0].chain, timeout=60)
        async with (
            dial(f"{world.url}?userId={world.user}") as namesake,
            dial(world.url, world.host.token) as back,
        ):
            frame = await back.read()
            assert (frame["from"], frame["text"], frame["session"]) == ("echo", "heard later", world.user)
            assert (await back.ask(text="last", to="echo", session=world.user))["text"] == "heard last"
            assert await namesake.is_quiet()
        assert await line.is_quiet()
    assert [(turn.sender, turn.text) for turn in world.turns] == [("host", "later"), ("host", "last")]


@pytest.mark.parametrize(("code", "comes_again"), [(None, True), (1001, True), (4000, True), (1000, False)])
async def test_a_late_answer_outlives_a_host_that_stops_as_it_arrives(world, code, comes_again):
    class Stopping(ClientConnection):
        def data_received(self, data):
            if b"heard in flight" not in data:
                return super().data_received(data)
            if code:
                self.protocol.send_close(code)
                self.send_data()
            return self.transport.close()

    async with dial(world.url, world.host.token, create_connection=Stopping) as line:
        await line.send(text="in flight", session=world.user)
        await line.socket.wait_closed()
    async with dial(world.url, world.host.token) as back:
        await back.send(text="next", session=world.user)
        expected = {"heard next", "heard in flight"} if comes_again else {"heard next"}
        assert {(await back.read())["text"] for _ in expected} == expected
        assert await back.is_quiet()


async def test_a_reply_outlives_a_restart_of_the_mesh(nats_url, mesh_name):
    def make():
        mesh, channel = Mesh(nats=nats_url, name=mesh_name), WebSocket(listen=":0", token=TOKEN)
        mesh.agent("poet")(poet)
        mesh.add("api", channel, agent="poet")
        return mesh, channel

    async def poet(turn):
        await gone.wait()
        return "a verse"

    gone = anyio.Event()
    mesh, channel = make()
    async with AsyncExitStack() as lines:
        async with mesh:
            async with dial(f"{channel.url}?features=acks") as line:
                ack = await line.ask(text="hi", userId="ann", id=5)
            idle = await lines.enter_async_context(dial(channel.url))
            gone.set()
            await mesh.result(ack["chain"], timeout=60)
        with pytest.raises(ConnectionClosed):
            await idle.read()
    mesh, channel = make()
    async with mesh, dial(f"{channel.url}?userId=ann") as line:
        frame = await line.read()
    assert (frame["text"], frame["replyTo"]) == ("a verse", 5)


async def test_check_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        channel = WebSocket(listen=f"127.0.0.1:{taken.getsockname()[1]}", token=TOKEN)
        (finding,) = await channel.check(None)
    assert "in use" in finding.message
    assert [finding.level for finding in await channel.check(None)] == ["ok"]


async def test_it_is_configured_from_a_file(tmp_path):
    port = free_port()
    (tmp_path / "mesh.toml").write_text(f"""
        [agents.llm]
        type = "openai"
        base_url = "http://127.0.0.1:{free_port()}/v1"
        model = "m"
        max_history_size = "2KB"
        parameters = {{ temperature = 0.2 }}

        [channels.api]
        type = "websocket"
        listen = "127.0.0.1:{port}"
        token = "{TOKEN}"
        agent = "llm"
    """)
    async with Mesh.from_toml(tmp_path / "mesh.toml"), dial(f"ws://127.0.0.1:{port}") as line:
        assert await line.is_quiet()


def test_the_default_is_loopback_and_wrong_keys_are_refused():
    assert WebSocket().url == "ws://127.0.0.1:8765/"
    assert TOKEN not in repr(WebSocket(token=TOKEN))
    for keys in ({"listen": "ws://localhost"}, {"path": "ws"}):
        with pytest.raises(ValueError, match="expected"):
            WebSocket(**keys)
