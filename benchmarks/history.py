"""How the time of ``history`` grows with the chains that are stored: ``python -m benchmarks.history``."""

from __future__ import annotations

import secrets
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from agentmesh import Mesh, Turn

SIZES = (1_000, 100_000)
_RUNS = 11
_UNCONFIRMED = 1000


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


async def _median(work: Callable[[], Awaitable[object]], runs: int = _RUNS) -> str:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times) * 1000:,.1f} ms"


async def _measure(size: int, state: Path) -> dict[str, str]:
    mesh = Mesh(state_dir=state)

    @mesh.agent("poet")
    async def poet(turn: Turn) -> str:
        return "A line of verse. " * 30

    async def search_all() -> None:
        page = await mesh.history.find("absent")
        while page.cursor:
            page = await mesh.history.find("absent", cursor=page.cursor)

    async with mesh:
        chain = (await mesh.ask("poet", "Write me something about the spring.")).chain
        await store_copies(mesh, chain, size - 1)
        return {
            "first page": await _median(mesh.history.find),
            "first page of open chains": await _median(lambda: mesh.history.find(status="open")),
            "one chain by its id": await _median(lambda: mesh.history.get(chain)),
            "one chain by 8 characters": await _median(lambda: mesh.history.get(chain[:8])),
            "a page of a search with no match": await _median(lambda: mesh.history.find("absent")),
            "all of that search": await _median(search_all, 3),
        }


async def main() -> None:
    for size in SIZES:
        with tempfile.TemporaryDirectory() as state:
            for name, figure in (await _measure(size, Path(state))).items():
                print(f"{size:>7,} chains  {figure:>12}  {name}")


if __name__ == "__main__":
    anyio.run(main)
