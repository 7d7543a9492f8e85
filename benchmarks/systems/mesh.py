"""agentmesh, through its public API and with its default settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentmesh import Mesh, Turn, connect
from benchmarks.systems import SLOW_TURN, TIMEOUT, Ask


async def echo(turn: Turn) -> str:
    return turn.text


async def slow_echo(turn: Turn) -> str:
    await asyncio.sleep(SLOW_TURN)
    return turn.text


def agent(config: str) -> Mesh:
    return Mesh.from_toml(config)


@asynccontextmanager
async def caller(config: str, agents: list[str]) -> AsyncIterator[Ask]:
    async with connect(config) as client:

        async def ask(session: int, text: str) -> str:
            result = await client.ask(agents[session % len(agents)], text, peer=session, timeout=TIMEOUT)
            if result.status != "completed":
                raise RuntimeError(f"The turn did not complete: {result}")
            return result.text

        yield ask
