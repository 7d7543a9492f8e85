import anyio
import pytest

from agentmesh import Mesh
from agentmesh.testing import ChannelContract, ChannelDriver, TestChannel

pytestmark = pytest.mark.anyio


class Driver(ChannelDriver):
    def __init__(self, channel):
        self.channel = channel
        self.taken = {"ann": 0, "bob": 0}

    async def say(self, person, text, number):
        await self.channel.say(text, person, id=number)

    async def say_as_stranger(self, text):
        pytest.skip("a test channel has no strangers")

    async def read(self, person):
        self.taken[person] += 1
        messages = await self.channel.wait_for(lambda m: m.origin.peer == person, self.taken[person])
        return messages[self.taken[person] - 1].text

    def drafts(self, person):
        return [progress.text for progress in self.channel.progress if progress.origin.peer == person]


class TestTheTestChannel(ChannelContract):
    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}

    @pytest.fixture
    def connector(self):
        return TestChannel()

    @pytest.fixture
    def driver(self, connector):
        return Driver(connector)


async def test_it_is_a_bot_in_its_groups_and_approves_by_its_policy(nats_url, mesh_name):
    async def only_ann(approval):
        await anyio.lowlevel.checkpoint()
        return approval.origin.peer == "ann"

    mesh = Mesh(nats=nats_url, name=mesh_name)
    chat = TestChannel(self_id=7, username="janitor_bot", groups=[-1], approve=only_ann)

    @mesh.agent("janitor")
    async def janitor(turn):
        return f"{turn.origin.peer} {await turn.approve('Delete?')}"

    mesh.add("chat", chat, agent="janitor")
    async with mesh:
        assert await chat.say("just chatting", group=-1) is None
        for peer in ("ann", "bob"):
            assert await chat.say("@janitor_bot tidy up", peer, group=-1)
        replies = await chat.wait_for(lambda message: message.kind == "reply", 2)
        with pytest.raises(TimeoutError, match="reply from janitor: 'ann True'"):
            await chat.wait_for(count=3, timeout=0)
    assert [reply.text for reply in replies] == ["ann True", "bob False"]
    assert [approval.question for approval in chat.approvals] == ["Delete?"] * 2
