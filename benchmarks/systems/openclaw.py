"""An OpenClaw gateway, called directly with as little as the protocol needs."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from websockets.asyncio.client import connect

from benchmarks.systems import TIMEOUT, Ask

_CLIENT = {"id": "gateway-client", "mode": "backend", "version": "0", "platform": "linux"}


@asynccontextmanager
async def caller(url: str, token: str) -> AsyncIterator[Ask]:
    async with (
        connect(url, proxy=None, max_size=None, open_timeout=TIMEOUT) as socket,
        asyncio.TaskGroup() as tasks,
    ):
        responses: asyncio.Queue[Any] = asyncio.Queue()

        # The gateway sends the events of the mesh's turns too. Left unread, they would slow our next one.
        async def read() -> None:
            async for data in socket:
                if (frame := json.loads(data))["type"] == "res":
                    responses.put_nowait(frame)

        async def call(method: str, **params: Any) -> Any:
            request = {"type": "req", "id": uuid.uuid4().hex, "method": method, "params": params}
            await socket.send(json.dumps(request))
            while True:
                frame = await responses.get()
                if not frame["ok"]:
                    raise RuntimeError(f"OpenClaw refused {method}: {frame.get('error')}")
                if frame["payload"].get("status") != "accepted":
                    return frame["payload"]

        async def ask(session: int, text: str) -> str:
            key = f"agent:main:bench:direct:{session}"
            payload = await call("agent", sessionKey=key, idempotencyKey=uuid.uuid4().hex, message=text)
            return "".join(part["text"] for part in payload["result"]["payloads"])

        await socket.recv()  # The challenge, which a backend on loopback need not sign.
        reading = tasks.create_task(read())
        await call(
            "connect",
            minProtocol=4,
            maxProtocol=4,
            client=_CLIENT,
            role="operator",
            scopes=["operator.read", "operator.write"],
            auth={"token": token},
        )
        yield ask
        reading.cancel()
