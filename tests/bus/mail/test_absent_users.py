"""Replies that wait for people who are not connected."""

import json
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect

from agentmesh.builtin.websocket import WebSocket
from agentmesh.connector import Unavailable
from agentmesh.testing import TestChannel
from tests.bus.mail.costs import no_janitor, requests_of
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

TOKEN = "a-token-for-the-tests"


class Visited(TestChannel):
    """Has nobody but those in ``here``, and notes whom it was asked to reach."""

    def __init__(self):
        super().__init__()
        self.here, self.tried = set(), []

    async def send(self, message):
        self.tried.append(message.origin.peer)
        if message.origin.peer not in self.here:
            raise Unavailable("Away.")
        await super().send(message)


@asynccontextmanager
async def visit(channel, user):
    async with connect(f"{channel.url}?token={TOKEN}&userId={user}", proxy=None) as socket:
        yield socket


async def say(socket, text, **fields):
    await socket.send(json.dumps({"type": "message", "text": text, **fields}))


async def heard(socket):
    return json.loads(await socket.recv())["text"]


async def cost_of_a_visitor(mesh, absent):
    script(mesh, "alpha", echo)
    script(mesh, "late", gate := Gate("at last"), concurrency=absent)
    mesh.add("web", channel := WebSocket(listen="127.0.0.1:0", token=TOKEN), agent="alpha")
    async with mesh:
        reader = mesh._node.channels["web"].reader
        async with visit(channel, "gateway") as socket:
            for user in range(absent):
                await say(socket, "hi", userId=f"user{user}", to="late")
            await gate.reached(absent)
        await until(lambda: not channel._clients)
        gate.open()

        def all_wait():
            return len(reader._bells._parked) == absent and not reader._locks

        await until(all_wait)
        costs = []
        for visitor in range(4):
            with requests_of(mesh) as requests:
                async with visit(channel, f"visitor{visitor}") as socket:
                    await say(socket, "hello")
                    assert await heard(socket) == "hello"
                await until(all_wait)
            costs.append(len(requests))
        async with visit(channel, "user7") as socket:
            assert await heard(socket) == "at last"
    # A node's chores come by the clock, and fall into some of the visits.
    return min(costs)


@pytest.mark.slow
async def test_a_visitor_costs_the_same_however_many_are_absent(on_each_server, no_timed_tries):
    with no_janitor():
        few, many = [await cost_of_a_visitor(on_each_server(name=f"m{n}"), n) for n in (30, 300)]
    assert many <= 2 * few


async def test_waking_a_peer_reaches_all_of_its_threads_and_waking_all_the_rest(mesh, no_timed_tries):
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Visited(), agent="alpha")
    async with mesh:
        for peer, thread in [(1, "a"), (1, "b"), (2, None)]:
            await channel.say("hi", peer, thread=thread)
        await until(lambda: len(mesh._node.channels["chat"].reader._bells._parked) == 3)
        channel.here = {"1", "2"}
        channel._inbox.wake(1)
        assert {(m.origin.peer, m.origin.thread) for m in await channel.wait_for(count=2)} == {
            ("1", "a"),
            ("1", "b"),
        }
        assert channel.tried.count("2") == 1
        channel._inbox.wake()
        await channel.wait_for(count=3)


@pytest.mark.parametrize("names_peers", [False, True])
async def test_a_crowd_of_absent_peers_is_tried_rarely_only_if_the_channel_names_who_returns(
    mesh, monkeypatch, names_peers
):
    monkeypatch.setattr("agentmesh.bus.mail.bells._LONGEST_POSTPONEMENT", 0.1)
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Visited(), agent="alpha")
    async with mesh:
        bells = mesh._node.channels["chat"].reader._bells
        await channel.say("hi", "first")
        channel._inbox.wake("somebody" if names_peers else None)
        for peer in range(40):
            await channel.say("hi", peer)
        await until(lambda: len(set(channel.tried)) == 41)
        await channel.say("hi", "last")
        await until(lambda: any(p.peer == "last" and p.bell.deliveries > 3 for p in bells._parked.values()))
        assert (channel.tried.count("last") == 1) == names_peers
        channel.here = {"last"}
        channel._inbox.wake("last")
        await channel.wait_for()
