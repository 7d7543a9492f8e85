"""How the time of the dashboard's first page grows with the chains: ``python -m benchmarks.dashboard``."""

from __future__ import annotations

import json
import secrets
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import httpx

from agentmesh import Mesh, Turn
from benchmarks.history import SIZES, store_copies

_RUNS = 11
_UNCONFIRMED = 200
_TOKEN = secrets.token_hex(16)


async def grow(mesh: Mesh, chain: str, count: int) -> None:
    """Stores copies of a real chain, with its events, and adds up their usage as the janitor does."""
    await store_copies(mesh, chain, count)
    bus = mesh._services.bus
    stream = bus.layout.events
    events = [stored async for stored in bus.streams.scan(stream, stream.subject(f"*.{chain}"))]
    for left in reversed(range(count)):
        id = secrets.token_hex(16)
        for event in events:
            store = bus.wire.publish if left % _UNCONFIRMED else bus.streams.put
            await store(event.subject.replace(chain, id), event.data.replace(chain.encode(), id.encode()))
    await mesh._services.ledger.fold()


async def _first_page(http: httpx.AsyncClient) -> tuple[float, float]:
    """The seconds until the list is there, and until all that "Live" waits for is."""
    began, took = time.perf_counter(), {}

    async def get(path: str) -> None:
        (await http.get(path)).raise_for_status()
        took[path] = time.perf_counter() - began

    async with anyio.create_task_group() as tasks, http.stream("GET", "feed") as feed:
        missing = {"status", "current"}
        async for line in feed.aiter_lines():
            if "start" in (frame := json.loads(line)):
                for path in ("chains", "attention", "usage"):
                    tasks.start_soon(get, path)
            if not (missing := missing - frame.keys()):
                break
    return took["chains"], time.perf_counter() - began


async def _filled(stack: AsyncExitStack, size: int) -> httpx.AsyncClient:
    state = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    mesh = Mesh(state_dir=state, http={"listen": "127.0.0.1:0", "token": _TOKEN})

    @mesh.agent("poet")
    async def poet(turn: Turn) -> str:
        await turn.spend(input_tokens=100, output_tokens=150, cost=0.001)
        return "A line of verse. " * 30

    await stack.enter_async_context(mesh)
    chain = (await mesh.ask("poet", "Write me something about the spring.")).chain
    await mesh.ask("poet", "And the summer.")
    await grow(mesh, chain, size - 2)
    url, headers = f"{(await mesh.status()).nodes[0].url}/dashboard/", {"Authorization": f"Bearer {_TOKEN}"}
    http = httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=None)
    return await stack.enter_async_context(http)


async def main() -> None:
    async with AsyncExitStack() as stack:
        meshes = [await _filled(stack, size) for size in SIZES]
        # By turns, so that the machine's other work falls on both alike.
        runs = [[await _first_page(http) for http in meshes] for _ in range(_RUNS)]
    for size, times in zip(SIZES, zip(*runs, strict=True), strict=True):
        listed, live = (statistics.median(column) * 1000 for column in zip(*times, strict=True))
        print(f"{size:>7,} chains  the list: {listed:,.0f} ms  live: {live:,.0f} ms")


if __name__ == "__main__":
    anyio.run(main)
