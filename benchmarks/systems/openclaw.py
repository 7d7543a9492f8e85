"""An OpenClaw gateway, called directly with as little as the protocol needs."""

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
    # The gateway sends every session's events, so they pile up while the mesh has its turn.
    async with connect(url, proxy=None, max_size=None, max_queue=None, open_timeout=TIMEOUT) as socket:

        async def call(method: str, **params: Any) -> Any:
            request = {"type": "req", "id": uuid.uuid4().hex, "method": method, "params": params}
            await socket.send(json.dumps(request))
            while True:
                frame = json.loads(await socket.recv())
                if frame["type"] != "res":
                    continue
                if not frame["ok"]:
                    raise RuntimeError(f"OpenClaw refused {method}: {frame.get('error')}")
                if frame["payload"].get("status") != "accepted":
                    return frame["payload"]

        async def ask(session: int, text: str) -> str:
            key = f"agent:main:bench:direct:{session}"
            payload = await call("agent", sessionKey=key, idempotencyKey=uuid.uuid4().hex, message=text)
            return "".join(part["text"] for part in payload["result"]["payloads"])

        await socket.recv()  # The challenge, which a backend on loopback need not sign.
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
