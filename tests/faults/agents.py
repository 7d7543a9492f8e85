"""The agents that every node runs. Each run of a turn leaves its start and its end in the record."""

import functools
import os
import secrets
from contextlib import suppress

import anyio

from agentmesh.errors import Refused
from tests.faults.plan import Tag
from tests.faults.record import note

RING = ("rock", "paper", "scissors")

if os.environ.get("FAULTS_SABOTAGE"):
    import tests.faults.sabotage  # noqa: F401


def recorded(agent):
    @functools.wraps(agent)
    async def take_turn(turn):
        tag, run = Tag.within(turn.text), secrets.token_hex(6)
        note(
            "start",
            run=run,
            turn=turn.id,
            attempt=turn.attempt,
            agent=turn.agent,
            kind=turn.kind,
            session=turn.session_key,
            peer=tag.peer,
            n=tag.n,
            depth=tag.depth,
        )
        finished = False
        try:
            await anyio.sleep(tag.ms / 1000)
            answer = await agent(turn, tag, run)
            finished = True
            return answer
        finally:
            note("end", run=run, finished=finished)

    return take_turn


@recorded
async def front(turn, tag, run):
    heard = turn.text
    if turn.kind == "request":
        match tag.job:
            case "mention":
                return f"@helper {tag.deeper()}"
            case "ring" | "swarm":
                return f"@rock {tag.deeper()}"
            case "send":
                for part in ("first", "second"):
                    await turn.send("helper", f"{part} {tag.deeper()}")
                return None
            case "ask":
                heard = await turn.ask("helper", str(tag.deeper()))
    return f"{tag} from {heard.count(f'helped <{tag.peer} {tag.n} ')} by {run}"


@recorded
async def helper(turn, tag, run):
    return f"helped {tag.deeper()}"


@recorded
async def runaway(turn, tag, run):
    place = RING.index(turn.agent)
    others = RING[place + 1 :] + RING[:place]
    if tag.job == "ring":
        return f"@{others[0]} {tag.deeper()}"
    for other in others:
        with suppress(Refused):
            await turn.send(other, str(tag.deeper()))
    return None
