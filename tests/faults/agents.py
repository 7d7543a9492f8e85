"""The agents that every node runs. Each run of a turn leaves its start and its end in the record."""

import functools
import os
import secrets
from contextlib import suppress

import anyio

from agentmesh import Attachment, Refused, Reply
from tests.faults.plan import TOKENS_A_TURN, Tag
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
        except Refused:
            finished = True
            raise
        except anyio.get_cancelled_exc_class():
            # The report that passes a budget stops its own turn.
            finished = tag.job == "spender" and not turn.will_rerun
            raise
        finally:
            note("end", run=run, finished=finished)

    return take_turn


async def spend(turn, tag):
    if tag.job == "spender":
        await turn.spend(input_tokens=TOKENS_A_TURN)
        note("spent", peer=tag.peer, n=tag.n)


@recorded
async def front(turn, tag, run):
    heard = turn.text
    if turn.kind == "request":
        match tag.job:
            case "mention" | "file":
                return f"@helper {tag.deeper()}"
            case "question":
                return f"{tag} from 0 told {await turn.ask_user(f'Which colour? {tag}')} by {run}"
            case "ring" | "swarm" | "spender":
                await spend(turn, tag)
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
    files = [Attachment("reversed.bin", file.data[::-1]) for file in turn.attachments]
    return Reply(f"helped {tag.deeper()}", files)


@recorded
async def runaway(turn, tag, run):
    place = RING.index(turn.agent)
    others = RING[place + 1 :] + RING[:place]
    if tag.job != "swarm":
        await spend(turn, tag)
        return f"@{others[0]} {tag.deeper()}"
    for other in others:
        with suppress(Refused):
            await turn.send(other, str(tag.deeper()))
    return None
