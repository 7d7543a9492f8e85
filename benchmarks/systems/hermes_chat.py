"""A new ``hermes chat`` process for each turn, which resumes the session."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import DEVNULL

import anyio

from benchmarks.systems import Ask


@asynccontextmanager
async def caller(command: list[str], env: dict[str, str], cwd: str) -> AsyncIterator[Ask]:
    resume: dict[int, list[str]] = {}

    async def ask(session: int, text: str) -> str:
        arguments = [*command, "chat", "-Q", f"--query={text}", *resume.get(session, [])]
        done = await anyio.run_process(arguments, stdin=DEVNULL, env=os.environ | env, cwd=cwd, check=False)
        ids = re.findall(r"(?m)^session_id: (\S+)$", done.stderr.decode())
        if done.returncode or not ids:
            raise RuntimeError(f"`hermes chat` failed: {(done.stdout + done.stderr).decode()}")
        resume[session] = [f"--resume={ids[-1]}"]
        return done.stdout.decode().strip()

    yield ask
