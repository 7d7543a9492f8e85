"""Synadia's agent SDK, on core NATS. It stores nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import nats
from synadia_ai.agent_service import AgentService, PromptStream
from synadia_ai.agents import Agents, Envelope, ResponseChunk

from benchmarks.systems import Ask


async def _echo(envelope: Envelope, stream: PromptStream) -> None:
    await stream.send(envelope.prompt)


@asynccontextmanager
async def agent(url: str) -> AsyncIterator[None]:
    async with await nats.connect(url) as client:
        # An echo never waits, so the default of one prompt at a time saves it a task for each. Nor does it
        # need a keep-alive, which would more than double the agent's CPU time.
        service = AgentService(
            agent="echo", owner="bench", session_name="main", nc=client, keepalive_interval_s=None
        )
        service.on_prompt(_echo)
        await service.start()
        await client.flush()
        yield
        await service.stop()


@asynccontextmanager
async def caller(url: str) -> AsyncIterator[Ask]:
    async with await nats.connect(url) as client:
        agents = Agents(nc=client)
        [echo] = await agents.discover()

        async def ask(session: int, text: str) -> str:
            return "".join([part.text async for part in echo.prompt(text) if isinstance(part, ResponseChunk)])

        yield ask
        await agents.close()
