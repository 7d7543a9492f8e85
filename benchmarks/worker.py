"""One side of one system, as a process: ``python -m benchmarks.worker agent|caller SYSTEM KEYS``.

It prints "ready", and runs until its input ends. A caller reads one load a line, as the JSON of
``drive``'s keywords, and answers each with a line. This file needs only the standard library.
"""

import asyncio
import json
import math
import statistics
import sys
from collections import deque
from importlib import import_module
from time import perf_counter

from benchmarks.systems import TEXT, TIMEOUT, Ask


async def drive(
    ask: Ask,
    *,
    lanes: int,
    sessions: int | None = None,
    first_session: int = 0,
    seconds: float = math.inf,
    turns: float = math.inf,
) -> dict[str, float]:
    """Each lane asks again as soon as it has its reply, in the session that has been idle longest."""
    idle = deque(range(first_session, first_session + (sessions or lanes)))
    latencies: list[float] = []
    begun = 0

    async def lane() -> None:
        nonlocal begun
        while begun < turns and (sent := perf_counter()) < end:
            begun += 1
            session = idle.popleft()
            reply = await ask(session, TEXT)
            latencies.append(perf_counter() - sent)
            if reply != TEXT:
                raise RuntimeError(f"Expected the text back, got {reply!r}")
            idle.append(session)

    start = perf_counter()
    end = start + seconds
    running = asyncio.gather(*(lane() for _ in range(lanes)))
    # One watch for all lanes, so that no turn pays for a timer of ours.
    while not running.done():
        before = len(latencies)
        await asyncio.wait([running], timeout=TIMEOUT)
        if not running.done() and len(latencies) == before:
            raise TimeoutError(f"No reply came in {TIMEOUT:g} s.")
    elapsed = perf_counter() - start
    running.result()
    latencies.sort()
    return {
        "turns": len(latencies),
        "seconds": elapsed,
        "median": statistics.median(latencies),
        "p99": latencies[len(latencies) * 99 // 100],
    }


async def serve(role: str, system: str, keys: str) -> None:
    loop, lines = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with getattr(import_module(f"benchmarks.systems.{system}"), role)(**json.loads(keys)) as ask:
        print("ready", flush=True)
        async for line in lines:
            print(json.dumps(await drive(ask, **json.loads(line))), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
