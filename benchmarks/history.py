"""How the time of ``history`` grows with the chains that are stored: ``python -m benchmarks.history``."""

from __future__ import annotations

import secrets
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import anyio

from agentmesh import Mesh, Turn
from agentmesh.control.history import History

SIZES = (1_000, 100_000)
_UNCONFIRMED = 1000

#: The work, and how often to time it.
Case = tuple[Callable[[], Awaitable[object]], int]


async def store_copies(mesh: Mesh, chain: str, count: int) -> None:
    """Stores a real chain's log again and again under new ids, which is faster than running as many."""
    bus = mesh._services.bus
    stream = bus.layout.chains
    log = [stored.data async for stored in bus.streams.scan(stream, stream.subject(chain))]
    for left in reversed(range(count)):
        id = secrets.token_hex(16)
        for data in log:
            store = bus.wire.publish if left % _UNCONFIRMED else bus.streams.put
            await store(stream.subject(id), data.replace(chain.encode(), id.encode()))


async def _search_all(history: History) -> None:
    page = await history.find("absent")
    while page.cursor:
        page = await history.find("absent", cursor=page.cursor)


async def _cases(stack: AsyncExitStack, size: int) -> dict[str, Case]:
    mesh = Mesh(state_dir=Path(stack.enter_context(tempfile.TemporaryDirectory())))

    @mesh.agent("poet")
    async def poet(turn: Turn) -> str:
        return "A line of verse. " * 30

    history = (await stack.enter_async_context(mesh)).history
    oldest = (await mesh.ask("poet", "Write me something about the spring.")).chain
    await store_copies(mesh, oldest, size - 2)
    newest = (await mesh.ask("poet", "And the summer.")).chain
    return {
        "the first page": (history.find, 41),
        "the first page of open chains": (partial(history.find, status="open"), 41),
        "the oldest chain, by its id": (partial(history.get, oldest), 41),
        "the newest, by 8 characters": (partial(history.get, newest[:8]), 5),
        "the oldest, by 8 characters": (partial(history.get, oldest[:8]), 3),
        "one page of a search with no match": (partial(history.find, "absent"), 5),
        "all of that search": (partial(_search_all, history), 3),
    }


async def _milliseconds(work: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def main() -> None:
    async with AsyncExitStack() as stack:
        meshes = [await _cases(stack, size) for size in SIZES]
        print(*(f"{size:>10,}" for size in SIZES), " chains; medians in ms")
        for name, (_, runs) in meshes[0].items():
            # In turns, so that a busy machine slows both alike.
            rounds = [[await _milliseconds(cases[name][0]) for cases in meshes] for _ in range(runs)]
            medians = map(statistics.median, zip(*rounds, strict=True))
            print(*(f"{median:>10,.1f}" for median in medians), f" {name}", flush=True)


if __name__ == "__main__":
    anyio.run(main)
