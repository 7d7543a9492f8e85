"""One agent for each machine. Neither knows where the other runs."""

import shutil
import socket
from pathlib import Path

from agentmesh import Turn


async def desk(turn: Turn) -> str:
    if turn.kind == "result":
        return f"The laptop says: {turn.text}"
    return f"@laptop {turn.text}"


def laptop(turn: Turn) -> str:
    free = shutil.disk_usage(Path.home()).free
    return f"{socket.gethostname()} has {free / 1e9:.0f} GB free."
