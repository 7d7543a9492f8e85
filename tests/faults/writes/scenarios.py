"""What the user does, what the agents do, and what the chat or the caller gets when nothing goes wrong."""

from typing import Any, NamedTuple

import anyio

from agentmesh import AgentError, Attachment, MeshError, Reply
from tests.faults.writes.world import PATIENCE, contents
from tests.waiting import until

SCENARIOS = {}


class Scenario(NamedTuple):
    """``ends`` has the status and text of each chain, but for the message that follows every scenario."""

    play: Any
    ends: list[tuple[str, str]]
    agents: dict[str, dict]


def scenario(*ends, **agents):
    def register(play):
        SCENARIOS[play.__name__] = Scenario(play, list(ends), {"front": {}} | agents)

    return register


async def front(world, turn):
    """Like a model that is given tools, it answers in spite of an error."""
    try:
        return await _front(world, turn)
    except MeshError as error:
        return f"I could not: {error}"


async def _front(world, turn):
    if turn.kind == "result":
        return f"back said {turn.text.splitlines()[-1]}"
    if turn.corrections:
        return f"corrected: {turn.corrections[0]}"
    match turn.text:
        case "remember":
            await turn.memory.put("word", "kept")
        case "hold":
            world.record.add("held")
            await anyio.sleep_forever()
        case "mention":
            return "@back please read this file"
        case "send":
            await turn.send("back", "later")
            return None
        case "question":
            return f"you chose {await turn.ask_user('Which?', ['this', 'that'])}"
        case "ask":
            answer = await turn.ask("back", "now", attachments=[Attachment("q.txt", b"question")])
            return f"{answer} and {contents(answer.attachments)}"
    return f"life {turn.session_key.partition(':new:')[2] or 0}, {await turn.memory.get('word')}"


async def back(world, turn):
    async def is_alone():
        return list((await world.chain_of(turn)).open) == [turn.id]

    if turn.text == "later":
        # Or the transcript's order would be a race with the sender's turn.
        await until(is_alone, PATIENCE)
    files = contents(turn.attachments)
    return Reply(f"read {list(files.values())}", [Attachment("a.txt", b"answer")] if files else [])


async def broken(world, turn):
    raise AgentError("It is broken.")


AGENTS = {"front": front, "back": back, "broken": broken, "away": broken}


@scenario(("completed", "life 0, kept"))
async def chat(world):
    world.arm()
    await world.say("remember")


@scenario(("completed", "life 0, None"))
async def ask(world):
    world.arm()
    await world.ask("hello")
    await world.until_trimmed()


@scenario(("completed", "life 0, None"))
async def send(world):
    world.arm()
    await world.send("hello")


@scenario(("stopped", ""), ("stopped", ""))
async def stop(world):
    """One chain runs, and one waits behind it."""
    await world.say("hold")
    await world.until("held")
    await world.say("behind")
    world.arm()
    await world.say("/stop")


@scenario(("stopped", ""), away={"absent": True})
async def stop_by_client(world):
    """The chain waits for an agent that no node runs, so no delivery can finish what the stop began."""
    chain = await world.say("@away hello")
    await world.until("shown")
    world.arm()
    await world.once("stop", lambda: world.mesh.stop(chain))


@scenario(("completed", "life 0, kept"), ("completed", "life 1, None"))
async def new(world):
    await world.say("remember")
    await world.until("shown")
    world.arm()
    await world.say("/new")
    await world.say("hello")


@scenario(("completed", "back said read ['in.txt']"), back={})
async def mention(world):
    world.arm()
    await world.say("mention", "in.txt")


@scenario(("completed", "back said read []"), back={})
async def turn_send(world):
    world.arm()
    await world.say("send")


@scenario(("completed", "read ['question'] and {'a.txt': 'answer'}"), back={})
async def turn_ask(world):
    world.arm()
    await world.say("ask")


@scenario(("completed", "you chose that"))
async def question(world):
    world.arm()
    await world.say("question")
    await world.until("shown")
    await world.say("2")


@scenario(("completed", "corrected: briefly"))
async def steer(world):
    await world.say("hold")
    await world.until("held")
    world.arm()
    await world.say("/steer briefly")


@scenario(("completed", "life 0, None"), broken={"fallback": ["front"]})
async def fallback(world):
    world.arm()
    await world.say("@broken hello")


@scenario(("completed", "life 0, None"), away={"absent": True, "fallback": ["front"]})
async def fallback_by_janitor(world):
    world.arm()
    await world.say("@away hello")
