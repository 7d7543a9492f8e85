import pytest

from agentmesh.bus.lease import Lease
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Slow(TestChannel):
    async def send(self, message):
        await self.gate(message)
        await super().send(message)


async def test_a_reader_that_regains_its_lease_beats_again(on_each_server):
    mesh, beats = on_each_server(), []
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Slow(), agent="alpha")
    channel.gate = gate = Gate()
    async with mesh:
        bus = mesh._services.bus
        await channel.say("before", peer="ann")
        await gate.reached()
        await bus.expiring("lease", Lease).put("channel.chat", Lease())
        await until(lambda: gate.cancelled)
        async with bus.wire.subscription("$JS.ACK.*.channel-chat.>", beats.append):
            await channel.say("after", peer="bob")
            await until(lambda: [beat for beat in beats if beat.data == b"+WPI"])
        gate.open()
        await channel.wait_for(lambda message: message.text == "after")
    assert [message.text for message in channel.sent].count("after") == 1
