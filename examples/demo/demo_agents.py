"""The demo's agents. A reply that mentions another agent hands the work to it."""

import re

from agentmesh import Turn

NEXT_PLAYER = {"rock": "paper", "paper": "scissors", "scissors": "rock"}


async def editor(turn: Turn) -> str:
    if turn.kind == "result":
        return f"I asked counter, who says: {turn.text}"
    return f"@counter {turn.text}"


async def counter(turn: Turn) -> str:
    words = [word for word in turn.text.split() if not word.startswith("@")]
    return f"{len(words)} words, {len(set(words))} of them different."


async def player(turn: Turn) -> str:
    """Never stops by itself."""
    last = re.search(r"round (\d+)", turn.text)
    return f"@{NEXT_PLAYER[turn.agent]} your move in round {int(last[1]) + 1 if last else 1}"
