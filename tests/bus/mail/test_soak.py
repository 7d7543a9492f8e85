"""Ever new people, with a short retention."""

import itertools

import anyio
import pytest

from agentmesh import Attachment, Reply
from agentmesh.bus.nats.layout import Stream
from agentmesh.tasks import background
from tests.bus.mail.test_absent_users import Visited
from tests.scripted import script
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

FILES = [Attachment("a.bin", bytes(2000))]
#: The key that signs tokens and the record of forgotten sessions; the declaration and the channel's bot.
KEPT_FOR_GOOD = {"state": 2, "roster": 2}


async def test_every_stream_levels_off(on_each_server, monkeypatch):
    """While the traffic goes on, all that was stored at one moment goes, and then again."""
    monkeypatch.setattr("agentmesh.bus.nats.layout._SHORTEST_GRACE", 10)
    mesh = on_each_server(retention="2s")
    script(mesh, "alpha", Reply("here", attachments=FILES))
    script(mesh, "once", lambda turn: turn.memory.put("k", "v"), mode="run")
    mesh.add("chat", channel := Visited(), agent="alpha")

    async def traffic():
        for peer in itertools.count():
            # Every tenth never comes back for the answer.
            if peer % 10:
                channel.here.add(str(peer))
            await mesh.ask("alpha", "hi", peer=peer, attachments=FILES)
            await mesh.ask("once", "hi", peer=peer)
            await channel.say("hi", peer, attachments=FILES)
            await anyio.sleep(0.1)  # The pace itself.

    async with mesh, background() as tasks:
        bus = mesh._services.bus
        streams = {part: value for part, value in vars(bus.layout).items() if isinstance(value, Stream)}
        names = (await bus.streams.api("STREAM.NAMES"))["streams"]
        assert sorted(names) == sorted(stream.name for stream in streams.values())

        async def outlasting(marks):
            """The streams that still hold something from before their marks."""
            found = []
            for part, stream in streams.items():
                after = 0
                for _ in range(KEPT_FOR_GOOD.get(part, 0) + 1):
                    stored = await bus.streams.next(stream, stream.subject(">"), after)
                    if stored is None or (after := stored.seq) > marks[part]:
                        break
                else:
                    found.append(part)
            return found

        tasks.start_soon(traffic)
        await channel.wait_for(count=30)
        for _ in range(2):
            marks = {part: (await bus.streams.state(stream))["last_seq"] for part, stream in streams.items()}
            assert set(await outlasting(marks)) == set(streams) - {"roster"}
            served = len(channel.sent)

            async def all_gone(marks=marks):
                await anyio.sleep(0.5)
                return not await outlasting(marks)

            await until(all_gone, timeout=90)
            assert len(channel.sent) > served
