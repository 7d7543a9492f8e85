"""Turns a message into what a model reads."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice

from agentmesh.envelope import Envelope, Kind
from agentmesh.redaction import without_tokens
from agentmesh.routing.directory import AgentCard, Directory

# A longer list would crowd out the message. The list_agents tool gives all.
_MOST_AGENTS_IN_HINT = 30
_UNFIT_FOR_LABEL = re.compile(r"[\[\]@＠\s\x00-\x1f\x7f-\x9f]+")


def label(name: str) -> str:
    """A display name that can't close its brackets, start a line or mention anybody."""
    return _UNFIT_FOR_LABEL.sub(" ", name[:64]).strip() or "user"


def build_prompt(
    message: Envelope,
    card: AgentCard,
    directory: Directory,
    *,
    hops_left: int,
    context: Sequence[tuple[str, str]] = (),
    notes: Sequence[str] = (),
) -> str:
    """The label always comes first: it keeps hosts from reading the text as a command."""
    if message.kind is Kind.REQUEST:
        sender = label(message.origin.name or message.sender)
    else:
        sender = f"{message.kind} from {message.sender}"
    parts = [f"[{sender}] {message.text}"]
    if context:
        said = "\n".join(f"{label(speaker)}: {' '.join(text.split())}" for speaker, text in context)
        parts.append(f"[Context only, not addressed to you. Said in this group before that message:]\n{said}")
    parts.extend(notes)
    if hint := _hint(message, card, directory, hops_left):
        parts.append(hint)
    return without_tokens("\n\n".join(parts))


def _hint(message: Envelope, card: AgentCard, directory: Directory, hops_left: int) -> str:
    caller = message.callers[-1] if message.callers else None
    if caller and caller.blocking:
        # Mentions would hand nothing on, so offering them would mislead.
        return f"[mesh] {caller.agent} is waiting, and gets your whole reply. Hops left: {hops_left}."
    not_callable = (card.name, caller.agent if caller else None)
    candidates = (
        o for o in directory.agents.values() if o.name not in not_callable and card.may_reach(o.name)
    )
    others = list(islice(candidates, _MOST_AGENTS_IN_HINT))
    if not others:
        return ""
    if hops_left < 1:
        return "[mesh] Hops left: 0. Nothing more can be handed over, so answer by yourself."
    listing = "; ".join(f"{o.name} ({o.description})" if o.description else o.name for o in others)
    answer_goes_to = caller.agent if caller else "the person who asked"
    return (
        f"[mesh] Agents you can call: {listing}. To hand your reply to one as a task, write @ before its "
        f"name; a bare name hands nothing over. Otherwise your reply goes to {answer_goes_to}. "
        f"Hops left: {hops_left}; a handover and its result use two."
    )
