"""Reads the outcome of a turn's blocking call from its chain's log."""

from __future__ import annotations

from functools import partial

from agentmesh.bus.bus import Bus
from agentmesh.chains.outages import outlasting
from agentmesh.chains.results import following
from agentmesh.envelope import Answer, Envelope
from agentmesh.errors import Reason, Refused
from agentmesh.routing import notices
from agentmesh.routing.chain import Entry


async def wait_for(bus: Bus, turn: Envelope, call: str) -> Answer:
    async with following(bus, turn.chain) as follower:
        await follower.skip_to_head()
        while True:
            asker = follower.entries[-1].chain.open.get(turn.id)
            if asker is None:
                return Answer(agent="", reason=Reason.CANCELLED, detail=notices.cancelled())
            if answer := asker.calls.get(call):
                return _filled(answer, follower.entries[-1]) or answer
            await follower.more()


async def whole(bus: Bus, chain: str, answer: Answer) -> Answer:
    """The answer with its text and files, which the chain's state only points to."""
    return await outlasting(partial(_from_log, bus, chain, answer)) if answer.held_by else answer


async def _from_log(bus: Bus, chain: str, answer: Answer) -> Answer:
    async for entry, _ in bus.chains.entries(chain):
        if found := _filled(answer, entry):
            return found
    raise Refused("The answer to this call has expired.", reason=Reason.EXPIRED)


def _filled(answer: Answer, entry: Entry) -> Answer | None:
    held = next((message for message in entry.messages if message.id == answer.held_by), None)
    return Answer(agent=answer.agent, text=held.text, files=held.files) if held else None
