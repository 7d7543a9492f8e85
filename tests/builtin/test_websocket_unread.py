"""A client that doesn't read costs the others nothing, holds bounded memory, and loses no reply."""

import secrets
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest
from websockets.frames import Frame, Opcode

from agentmesh import Mesh
from agentmesh.builtin.websocket import WebSocket
from agentmesh.builtin.websocket import client as client_module
from agentmesh.connector import Unavailable
from tests.builtin.test_websocket import TOKEN, Host, dial
from tests.waiting import until

pytestmark = pytest.mark.anyio

LARGE = 3_000_000


@pytest.fixture(scope="module")
async def shared(nats_url):
    mesh = Mesh(nats=nats_url, name=f"unread-{secrets.token_hex(4)}")
    world = SimpleNamespace(channel=WebSocket(listen="127.0.0.1:0", token=TOKEN), host=Host())

    @mesh.agent("writer")
    async def writer(turn):
        return "x" * int(turn.text)

    mesh.add("host", world.host)
    mesh.add("main", world.channel, agent="writer")
    async with mesh:
        yield world


@pytest.fixture
def world(shared, monkeypatch):
    # Unless a test shortens it, no client is dropped for its silence.
    monkeypatch.setattr(client_module, "PING_TIMEOUT", 600)
    shared.user = secrets.token_hex(4)
    shared.url = f"{shared.channel.url}?userId={shared.user}"
    return shared


@asynccontextmanager
async def deaf(world, **options):
    """A client that has stopped reading, and the server's side of its connection."""
    async with dial(world.url, max_size=None, **options) as line:
        assert await line.is_quiet()
        served = [*world.channel._clients.values()][-1]
        line.socket.transport.pause_reading()
        try:
            yield line, served
        finally:
            line.socket.transport.abort()


async def answer_one_ping(line):
    receive = line.socket.data_received

    def receive_and_stop(data):
        receive(data)
        line.socket.transport.pause_reading()

    line.socket.data_received = receive_and_stop
    line.socket.transport.resume_reading()
    await until(lambda: not line.socket.transport.is_reading())


@pytest.mark.parametrize(("size", "answers_a_ping"), [(5, False), (5, True), (LARGE, True)])
async def test_a_reply_that_was_not_read_goes_to_the_next_connection(
    world, monkeypatch, size, answers_a_ping
):
    async with deaf(world) as (line, served):
        await line.send(text=str(size))
        if answers_a_ping:
            await answer_one_ping(line)
        # The ping before another user's reply is the one that runs out.
        monkeypatch.setattr(client_module, "PING_TIMEOUT", 0.1)
        await line.send(text="1", userId=f"not-{world.user}")
        await until(lambda: served.id not in world.channel._clients)
    monkeypatch.setattr(client_module, "PING_TIMEOUT", 600)
    async with dial(world.url, max_size=None) as line:
        await line.send(text="1")
        assert len((await line.read())["text"]) == size
        assert (await line.read())["text"] == "x"


async def test_a_client_that_reads_its_reply_and_vanishes_does_not_get_it_again(world):
    async with deaf(world) as (line, _):
        receive = line.socket.data_received

        def vanish_at_the_reply(data):
            if b'"xx"' in data:
                line.socket.transport.abort()
            else:
                receive(data)

        line.socket.data_received = vanish_at_the_reply
        line.socket.transport.resume_reading()
        await line.send(text="2")
        await line.socket.wait_closed()
    async with dial(world.url) as line:
        assert (await line.ask(text="1"))["text"] == "x"


async def test_its_chats_take_only_a_share_of_the_channel_and_get_all_their_replies_later(world, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_DELIVERIES", 2)
    send, put_off = WebSocket.send, set()

    async def watched(self, message):
        try:
            await send(self, message)
        except Unavailable:
            if message.origin.peer == world.user:
                put_off.add(message.id)
            raise

    monkeypatch.setattr(WebSocket, "send", watched)
    async with deaf(world) as (line, _), dial(world.channel.url) as other:
        for number in range(1, 11):
            await line.send(text=str(number), sessionId=number)
        await until(lambda: len(put_off) == 8)
        assert (await other.ask(text="3", userId=f"not-{world.user}"))["text"] == "xxx"
        line.socket.transport.resume_reading()
        assert sorted([len((await line.read())["text"]) for _ in range(10)]) == [*range(1, 11)]


async def test_results_that_are_not_read_do_not_pile_up(world, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_CALLS", 4)
    async with deaf(world, token=world.host.token) as (line, served):
        calls = []

        async def call_tool(*arguments, **keywords):
            calls.append(arguments)
            return "x" * LARGE

        monkeypatch.setattr(served.inbox, "call_tool", call_tool)
        for number in range(40):
            await line.send("call", id=number, tool="list_agents")
            # One at a time, so that it is never the running calls that are too many.
            await until(lambda n=number: len(calls) > n or served._errors)
        await until(lambda: len(calls) == 40 or not served.socket.transport.is_reading())
        assert served.socket.transport.get_write_buffer_size() < 2 * LARGE
        assert len(calls) <= 10


async def test_answers_to_its_pings_do_not_pile_up(world):
    pings = Frame(Opcode.PING, b"x" * 125).serialize(mask=True) * 1000
    async with deaf(world) as (line, served):
        while not served.socket.transport.is_closing():
            assert served.socket.transport.get_write_buffer_size() < 1_000_000
            if not line.socket.transport.get_write_buffer_size():
                line.socket.transport.write(pings)
            await anyio.lowlevel.checkpoint()
