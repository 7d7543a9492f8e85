"""Prepares the turn that a connector gets: its prompt, its context and its files."""

from __future__ import annotations

from agentmesh.agents.agent import Agent
from agentmesh.agents.running import RunningTurn
from agentmesh.bus.bus import Bus
from agentmesh.chains.conversations import Conversations
from agentmesh.chains.results import transcribed
from agentmesh.envelope import Envelope, Kind
from agentmesh.hosting.handout import Handout
from agentmesh.routing import prompt
from agentmesh.routing.chain import Entry
from agentmesh.turn import Turn


async def brief(
    agent: Agent,
    running: RunningTurn,
    head: Entry | None,
    handout: Handout,
    *,
    seen_line: int,
    notes: list[str],
) -> Turn:
    """``seen_line`` is the last of its group's messages that the session has been shown."""
    message, bus = running.message, agent.services.bus
    request = message if head is None else await _request(bus, head) or message
    turn = head.chain.open[message.id] if head else None
    context = []
    if message.line is not None:
        lines = await Conversations(bus).context(
            message.origin, message.recipient, after=seen_line, before=message.line
        )
        context.append(prompt.group_context(lines))
    # An agent that gets its own result remembers the request, unless it is new to the work.
    is_new_to_it = message.kind is Kind.TASK or (
        message.kind is Kind.RESULT and (agent.options.mode == "run" or (turn and turn.stand_in))
    )
    if is_new_to_it and agent.options.briefing == "full" and message.parent != request.parent:
        context.append(prompt.chain_context(request, await _remarks(bus, message)))
    if head and turn:
        context += prompt.situation(message, turn, watched=head.chain.watched)
    notes = [*context, *handout.notes, *_standing_notes(agent, message), *notes]
    hops_left, directory = message.hops_left - 1, agent.services.engine.directory
    return Turn(
        id=message.id,
        attempt=running.claim.attempt,
        agent=message.recipient,
        kind=message.kind,
        sender=message.sender,
        text=message.text,
        prompt=prompt.build_prompt(message, agent.card, directory, hops_left=hops_left, notes=notes),
        attachments=tuple(handout.taken),
        origin=message.origin,
        session_key=running.session_key,
        chain=message.chain,
        hops_left=hops_left,
        timeout=float(agent.options.timeout),
        request=transcribed(request),
        host=running,
    )


async def _request(bus: Bus, head: Entry) -> Envelope | None:
    messages = head.messages if head.index == 0 else await bus.chains.messages_after(head.chain.id, 0)
    return next((message for message in messages if message.session), None)


async def _remarks(bus: Bus, message: Envelope) -> list[Envelope]:
    return [
        said
        for remark in message.context
        for said in await bus.chains.messages_after(message.chain, remark.after)
        if said.id == remark.id and said.text != message.text
    ]


def _standing_notes(agent: Agent, message: Envelope) -> list[str]:
    options, notes = agent.options, []
    if options.instructions:
        notes.append(f"[Standing instructions] {options.instructions}")
    if options.workspace:
        notes.append(f"[mesh] Your workspace is {agent.context.workspace}.")
    if options.workspace or (agent.connector.traits.workspace and (message.files or message.callers)):
        notes.append("[mesh] To send a file of your workspace, put a line `MEDIA: path` in your reply.")
    if options.deliverables:
        notes.append(f"[mesh] Deliverables: {'; '.join(options.deliverables)}")
    return notes
