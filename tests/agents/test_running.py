"""What a turn leaves behind."""

import gc
import weakref

import pytest

from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_an_ended_turn_is_freed_without_the_collector(mesh):
    running = []

    @mesh.agent("alpha")
    async def alpha(turn):
        running.append(weakref.ref(turn._host))
        return "done"

    async with mesh:
        gc.disable()
        try:
            assert (await mesh.ask("alpha", "go")).text == "done"
            await until(lambda: running[0]() is None)
        finally:
            gc.enable()
