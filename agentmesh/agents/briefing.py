"""Prepares the turn that a connector gets: its prompt, its context and its files."""

from __future__ import annotations

import time

from agentmesh.agents.agent import Agent
from agentmesh.agents.running import RunningTurn
from agentmesh.bus.bus import Bus
from agentmesh.calls import outcomes
from agentmesh.chains.conversations import Conversations
from agentmesh.chains.results import transcribed
from agentmesh.envelope import Envelope, Kind
from agentmesh.errors import Reason
from agentmesh.hosting.handout import Handout
from agentmesh.routing import corrections, limits, prompt
from agentmesh.routing.chain import Entry, OpenTurn
from agentmesh.routing.resumption import first_request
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
    if is_new_to_it and agent.card.briefing == "full" and message.parent != request.parent:
        context.append(prompt.chain_context(request, await _remarks(bus, message)))
    if head and turn:
        context += prompt.situation(message, turn, watched=head.chain.watched)
        context += await _answered(bus, message, turn)
    restarts, due = (
        turn.restarts if turn else 0,
        corrections.due(head.chain, agent.card, message) if head else (),
    )
    if due:
        context.append(prompt.corrected(due, is_restart=restarts > 0))
    hops_left, directory = message.hops_left - 1, agent.services.engine.directory
    turns_left = limits.turns_left(head.chain, agent.card) if head else (message.max_turns or 1) - 1
    # The result of a handover takes a second hop and a second turn.
    if min(hops_left, turns_left) < 2 and len(directory.agents) > 1:
        context.append(prompt.LAST_TURN)
    late = prompt.lateness(message, time.time())
    notes = [late, *context, *handout.notes, *_standing_notes(agent, message), *notes]
    return Turn(
        id=f"{message.id}-again-{restarts}" if restarts else message.id,
        attempt=running.claim.attempt,
        agent=message.recipient,
        kind=message.kind,
        sender=message.sender,
        text="\n\n".join((message.text, *due)) if due and message.kind is Kind.REQUEST else message.text,
        prompt=prompt.build_prompt(message, agent.card, directory, hops_left=hops_left, notes=notes),
        attachments=tuple(handout.taken),
        origin=message.origin,
        session_key=running.session_key,
        chain=message.chain,
        hops_left=hops_left,
        timeout=float(agent.options.timeout),
        request=transcribed(request),
        corrections=due,
        first_id=message.id,
        turns_left=max(0, turns_left),
        host=running,
    )


async def _request(bus: Bus, head: Entry) -> Envelope | None:
    messages = head.messages if head.index == 0 else await bus.chains.first_messages(head.chain)
    return first_request(messages)


async def _answered(bus: Bus, message: Envelope, turn: OpenTurn) -> list[str]:
    """What an earlier attempt asked the person. A model would not ask it again in the same words."""
    notes = []
    for id, asked in turn.questions.items():
        if (outcome := turn.calls[id]) and outcome.reason != Reason.ABANDONED:
            answer = await outcomes.whole(bus, message.chain, outcome)
            notes.append(prompt.answered(asked.text, None if answer.reason else answer.text))
    return notes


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
