import asyncio
from contextlib import aclosing

import pytest

from agentmesh import Message, Progress, Result, UnknownAgent
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_it_gives_progress_and_messages_as_they_come_and_last_the_result(mesh):
    async def draft(turn):
        await turn.progress("half")
        return await gate(turn)

    gate, updates = Gate("whole"), []
    script(mesh, "alpha", "@beta write", echo)
    script(mesh, "beta", draft)
    async with mesh:
        async for update in mesh.stream("alpha", "go", peer="ann"):
            updates.append(update)
            if isinstance(update, Progress) and update.text == "half":
                gate.open()
    assert isinstance(result := updates[-1], Result) and result.text == "whole"
    assert tuple(update for update in updates if isinstance(update, Message)) == result.transcript


@pytest.mark.parametrize("stop_if_abandoned", [False, True])
async def test_a_reader_may_leave_early_even_from_another_task(mesh, stop_if_abandoned):
    script(mesh, "alpha", gate := Gate())
    async with mesh:
        stream = mesh.stream("alpha", "go", stop_if_abandoned=stop_if_abandoned, id=1)
        await asyncio.ensure_future(anext(stream))
        await gate.reached()
        await stream.aclose()
        if stop_if_abandoned:
            await until(lambda: gate.cancelled)
        gate.open()
        result = await mesh.ask("alpha", "go", id=1)
    assert result.status == ("stopped" if stop_if_abandoned else "completed")


async def test_an_error_reaches_the_reader(mesh):
    async with mesh, aclosing(mesh.stream("nobody", "go")) as stream:
        with pytest.raises(UnknownAgent):
            await anext(stream)
