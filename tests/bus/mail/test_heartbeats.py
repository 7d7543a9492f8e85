import asyncio
import contextvars

import nats

from agentmesh import Mesh


def test_a_running_turn_keeps_its_lock_alive_under_plain_asyncio(nats_url, mesh_name):
    async def main():
        beats = asyncio.Queue()
        mesh = Mesh(nats=nats_url, name=mesh_name)

        async def hear(message):
            if message.data == b"+WPI" and mesh_name in message.subject:
                beats.put_nowait(message)

        @mesh.agent("slow")
        async def slow(turn):
            await beats.get()
            await beats.get()
            return f"attempt {turn.attempt}"

        async with await nats.connect(nats_url) as watcher, mesh:
            await watcher.subscribe("$JS.ACK.>", cb=hear)
            return await mesh.ask("slow", "go", timeout=30)

    # anyio's test runner names the event loop in a context variable, which a user's program lacks.
    assert contextvars.Context().run(asyncio.run, main()).text == "attempt 1"
