"""A warm ``hermes acp``, called directly with as little as the protocol needs."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import PIPE
from typing import Any

from benchmarks.systems import Ask


@asynccontextmanager
async def caller(command: list[str], env: dict[str, str], cwd: str) -> AsyncIterator[Ask]:
    hermes = await asyncio.create_subprocess_exec(
        *command, "acp", stdin=PIPE, stdout=PIPE, env=os.environ | env, cwd=cwd, limit=2**24
    )
    sessions: dict[int, str] = {}

    async def call(method: str, **params: Any) -> tuple[Any, str]:
        """The result, and what the agent said meanwhile."""
        assert hermes.stdin and hermes.stdout
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        hermes.stdin.write(json.dumps(request).encode() + b"\n")
        said = ""
        while "method" in (frame := json.loads(await hermes.stdout.readline())):
            update = frame["params"].get("update", {})
            if update.get("sessionUpdate") == "agent_message_chunk":
                said += update["content"]["text"]
        if "error" in frame:
            raise RuntimeError(f"Hermes refused {method}: {frame['error']}")
        return frame["result"], said

    async def ask(session: int, text: str) -> str:
        if session not in sessions:
            sessions[session] = (await call("session/new", cwd=cwd, mcpServers=[]))[0]["sessionId"]
        return (await call("session/prompt", sessionId=sessions[session], prompt=[_block(text)]))[1]

    try:
        await call("initialize", protocolVersion=1)
        yield ask
    finally:
        hermes.kill()
        await hermes.wait()


def _block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
