import pytest

from agentmesh import Message, Result, UsageError
from agentmesh.connector import Progress
from tests.scripted import script
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_following_gives_the_messages_the_progress_and_last_the_result(mesh):
    seen = []

    async def draft(turn):
        async def is_heard():
            await turn.progress("half")
            return any(isinstance(update, Progress) for update in seen)

        await until(is_heard)
        return "whole"

    script(mesh, "alpha", draft)
    async with mesh:
        chain = await mesh.send("alpha", "go")
        async with mesh.follow(chain) as updates:
            async for update in updates:
                seen.append(update)
        async with mesh.follow(chain) as updates:
            later = [update async for update in updates]
    assert [update.text for update in seen if isinstance(update, Message)] == ["go", "whole"]
    assert {update.text for update in seen if isinstance(update, Progress)} == {"half"}
    assert isinstance(seen[-1], Result) and seen[-1].text == "whole"
    assert later == [update for update in seen if not isinstance(update, Progress)]


async def test_following_an_unknown_chain_is_an_error(mesh):
    async with mesh:
        with pytest.raises(UsageError, match="no chain"):
            async with mesh.follow("unknown"):
                pass
