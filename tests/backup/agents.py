"""The handlers of the mesh that is backed up through the real commands. They run in the rig's folder."""

from pathlib import Path

import anyio

from agentmesh import Attachment, Reply


async def counter(turn):
    count = (await turn.memory.get("count") or 0) + 1
    await turn.memory.put("count", count)
    return f"{count} {turn.session_key}"


async def spender(turn):
    await turn.spend(input_tokens=60)
    return "spent"


async def lead(turn):
    if turn.kind == "result":
        return f"done {turn.request.text}"
    return Reply("@checker check it", [Attachment("work.txt", turn.text.encode())])


async def checker(turn):
    await anyio.sleep(0.05)
    return turn.attachments[0].data.decode()


async def sleeper(turn):
    """Answers only in a folder that has the file ``awake``."""
    Path("asked").touch()
    while not Path("awake").exists():
        await anyio.sleep(0.05)
    return Reply(f"{turn.text}, attempt {turn.attempt}", turn.attachments)
