import pytest

from agentmesh.testing import TestChannel

pytestmark = pytest.mark.anyio


async def test_usage_shows_the_senders_own_figures_and_budget(mesh):
    async def answer(channel, text, peer):
        count = len(channel.sent) + 1
        await channel.say(text, peer=peer)
        return (await channel.wait_for(count=count))[-1].text.split("\n\n")

    @mesh.agent("alpha")
    async def alpha(turn):
        if turn.text.isdigit():
            await turn.spend(input_tokens=int(turn.text), output_tokens=10, cost=0.25)
        return "done"

    family, work = TestChannel(), TestChannel()
    mesh.add("family", family, agent="alpha", daily_cost=2, daily_tokens=10_000)
    mesh.add("work", work, agent="alpha")
    async with mesh:
        for channel, text, peer in [(family, "1000", "ann"), (family, "7", "bob"), (work, "hello", "ann")]:
            await answer(channel, text, peer)
        assert await answer(family, "/usage", "ann") == [
            "Your usage today (UTC): 1 turn; tokens 1,000 in, 10 out; cost $0.2500.",
            "In the last 30 days: 1 turn; tokens 1,000 in, 10 out; cost $0.2500.",
            "Your daily budget, over the last 24 hours: 1,010 of 10,000 tokens and $0.2500 of $2.00.",
        ]
        [_, unknown] = await answer(work, "/usage", "ann")
        assert unknown == "In the last 30 days: 1 turn; tokens unknown; cost unknown."
        assert (await answer(work, "/usage", "bob"))[0] == "Your usage today (UTC): no turns."
