"""Says of open chains who works, on what, for how long, and who waits."""

from __future__ import annotations

import time
from collections.abc import Sequence

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.bus.roll_call import call_the_roll
from agentmesh.chains.engine import Engine
from agentmesh.envelope import Envelope
from agentmesh.routing.chain import Chain, OpenTurn
from agentmesh.routing.prompt import label
from agentmesh.routing.resumption import first_request
from agentmesh.values import span_text

_CHAINS_SHOWN = 10
_TURNS_SHOWN = 10
_LONGEST_EXCERPT = 60


async def has_started(bus: Bus, chain: Chain) -> bool:
    """Whether any of its turns has run, or runs now."""
    if chain.ran:
        return True
    for id, turn in chain.open.items():
        started = await bus.mailboxes.started(agent_mailbox(turn.agent, turn.session))
        if started and started[0].id == id:
            return True
    return False


async def describe(engine: Engine, chains: Sequence[Chain]) -> list[str]:
    """A paragraph for each, the oldest first."""
    nodes = await call_the_roll(engine.bus) if chains else []
    began = {turn.id: turn.began for node in nodes for turn in node.turns}
    paragraphs = []
    for chain in sorted(chains, key=lambda chain: chain.began)[:_CHAINS_SHOWN]:
        said = await engine.said_in(chain.id)
        by_id, who = {message.id: message for message in said}, label(chain.origin.name or chain.origin.peer)
        lines = [f"{who}, {span_text(time.time() - chain.began)} ago{_excerpt(': ', first_request(said))}"]
        lines += [
            f"- {turn.agent} {_doing(chain, id, turn, began.get(id), by_id.get(id), who)}"
            for id, turn in list(chain.open.items())[:_TURNS_SHOWN]
        ]
        waiting = dict.fromkeys(join.agent for join in chain.joins.values() if join.sender == "waiting")
        paragraphs.append("\n".join([*lines, *(f"- {agent} waits for results" for agent in waiting)]))
    return [*paragraphs, *([f"And {len(chains) - _CHAINS_SHOWN} more."] * (len(chains) > _CHAINS_SHOWN))]


def _doing(
    chain: Chain, id: str, turn: OpenTurn, began: float | None, message: Envelope | None, who: str
) -> str:
    if turn.open_questions:
        return f"waits for an answer from {who}"
    if began is None:
        return "has not begun: the message waits its turn"
    callees = (other for other in chain.open.values() if other.caller and other.caller.turn == id)
    if awaited := [other.agent for other in callees if other.caller and other.caller.blocking]:
        return f"waits for {', '.join(dict.fromkeys(awaited))}"
    return (
        f"has worked for {span_text(time.time() - began)}{_excerpt(' on ', message if turn.caller else None)}"
    )


def _excerpt(lead: str, message: Envelope | None) -> str:
    if message is None or not (words := " ".join(message.text[: 4 * _LONGEST_EXCERPT].split())):
        return ""
    return f'{lead}"{words[:_LONGEST_EXCERPT]}{"…" * (len(words) > _LONGEST_EXCERPT)}"'
