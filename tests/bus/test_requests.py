"""How many requests to NATS the common exchanges take. docs/benchmarks.md gives these counts."""

import itertools
import re

import pytest

from agentmesh.bus.nats.wire import Wire
from tests.telegram.fake import FakeTelegram
from tests.telegram.fake_world import ANN
from tests.telegram.scene import Scene
from tests.waiting import until

pytestmark = pytest.mark.anyio

TRIES = 15


class Counter:
    def __init__(self):
        self.mesh = None
        self.requests = []

    async def quiet(self, turns=0):
        """Until all mail is dealt with but for this many turns. A real model takes longer than that."""

        async def is_quiet():
            before = len(self.requests)
            backlogs = await self.mesh._services.bus.mailboxes.backlogs()
            return sum(each.unacknowledged for each in backlogs) <= turns and len(self.requests) == before

        await until(is_quiet)

    async def expect(self, count, exchange):
        """The first exchange warms up. Upkeep that goes by the clock, such as a lease, falls into some."""
        counts = []
        while count not in counts[1:] and len(counts) < TRIES:
            self.requests.clear()
            await exchange()
            await self.quiet()
            counts.append(len(self.requests))
        print(counts, *self.requests, sep="\n")
        assert count in counts[1:]


@pytest.fixture
def counter(monkeypatch):
    counter, request = Counter(), Wire.request

    def counted(wire, subject, data=b"", **keys):
        # The list of consumers is what `quiet` asks for.
        if ".CONSUMER.LIST." not in subject:
            read = re.search(rb'_by_subj":"(.*)"', data) if subject.startswith("$JS.") else None
            counter.requests.append(f"read {read[1].decode()}" if read else subject)
        return request(wire, subject, data, **keys)

    monkeypatch.setattr(Wire, "request", counted)
    return counter


def team(counter, form):
    """An agent that answers by itself, or that has beta do the work in one of three ways."""

    async def alpha(turn):
        await counter.quiet(turns=1)
        if form == "answer" or turn.kind == "result":
            return "done"
        if form == "ask":
            return await turn.ask("beta", "work")
        return await turn.send("beta", "work") if form == "send" else "@beta work"

    async def beta(turn):
        await counter.quiet(turns=2 if form == "ask" else 1)
        return "done" if form == "ask" else "worked"

    return alpha, beta


@pytest.mark.parametrize(
    ("form", "has_id", "count"),
    [
        ("answer", False, 4),
        ("answer", True, 6),
        ("mention", False, 14),
        ("ask", False, 14),
        ("send", False, 16),
    ],
)
async def test_the_requests_of_an_ask(mesh, counter, form, has_id, count):
    for agent in team(counter, form):
        mesh.agent(agent.__name__)(agent)
    ids = itertools.count()

    async def exchange():
        assert (await mesh.ask("alpha", "go", id=next(ids) if has_id else None)).text == "done"

    async with mesh as counter.mesh:
        await counter.expect(count, exchange)


@pytest.mark.parametrize(
    ("form", "in_group", "count"),
    [
        ("answer", False, 11),
        ("mention", False, 29),
        ("answer", True, 18),
        ("mention", True, 42),
    ],
)
async def test_the_requests_of_a_telegram_message(nats_url, mesh_name, counter, form, in_group, count):
    async def exchange():
        def answers():
            return sum(text.endswith("done") for text in chat.texts)

        before = answers()
        telegram.date += 60
        chat.say(ANN, "@alpha_bot go")
        await until(lambda: answers() > before)

    async with FakeTelegram().serving() as telegram:
        scene = Scene(telegram, nats=nats_url, name=mesh_name)
        scene.alpha, scene.beta = team(counter, form)
        group = telegram.group(scene.alpha_bot)
        chat = group if in_group else scene.direct
        async with scene.running(group) as counter.mesh:
            await counter.expect(count, exchange)
