"""Turns a message into what a model reads."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from agentmesh.envelope import Envelope, Kind
from agentmesh.redaction import without_tokens
from agentmesh.routing.chain import OpenTurn
from agentmesh.routing.directory import AgentCard, Directory
from agentmesh.routing.files import names_of
from agentmesh.values import span_text

# A longer list would crowd out the message. The list_agents tool gives all.
_MOST_AGENTS_IN_HINT = 30
_LONGEST_REQUEST = 4000
_LONGEST_REMARK = 2000
_LATE_AFTER = 120.0
LAST_TURN = "[mesh] This is your last turn within the limits. Finish now: put the work itself in your reply."
_UNFIT_FOR_LABEL = re.compile(r"[\[\]@＠\s\x00-\x1f\x7f-\x9f]+")


def label(name: str) -> str:
    """A display name that can't close its brackets, start a line or mention anybody."""
    return _UNFIT_FOR_LABEL.sub(" ", name[:64]).strip() or "user"


def build_prompt(
    message: Envelope, card: AgentCard, directory: Directory, *, hops_left: int, notes: Sequence[str] = ()
) -> str:
    """The label always comes first: it keeps hosts from reading the text as a command."""
    sender = _asker(message) if message.kind is Kind.REQUEST else f"{message.kind} from {message.sender}"
    parts = [f"[{sender}] {message.text}", *notes, _hint(message, card, directory, hops_left)]
    return without_tokens("\n\n".join(filter(None, parts)))


def group_context(lines: Sequence[tuple[str, str]]) -> str:
    said = "\n".join(f"{label(speaker)}: {' '.join(text.split())}" for speaker, text in lines)
    return said and f"[Context only, not addressed to you. Said in this group before that message:]\n{said}"


def chain_context(request: Envelope, said: Sequence[Envelope]) -> str:
    """Who asked for what, and what other agents have said."""
    parts = [f"[Context only, not addressed to you. {_asker(request)} began this work by asking:]"]
    parts.append(_quoted(request.text, _LONGEST_REQUEST))
    for message in said:
        parts.append(f"[Context only, not addressed to you. Since then {message.sender} has said:]")
        parts.append(_quoted(message.text, _LONGEST_REMARK))
    return "\n".join(parts)


def situation(message: Envelope, turn: OpenTurn, *, watched: bool) -> list[str]:
    """What the agent must know about how this turn came about."""
    notes = []
    if turn.stand_in:
        notes.append(f"This was meant for {turn.stand_in.meant_for}, which could not do it. You stand in.")
    if turn.answers and not any(answer.given for answer in turn.answers):
        notes.append("None of your tasks was answered. Try another way, or explain what is missing.")
    if message.kind is Kind.RESULT and turn.work.interim:
        if turn.caller:
            seen = f"{turn.caller.agent} has not seen it yet, and gets it with your reply, so don't repeat it"
        elif watched:
            seen = "the person who asked has seen it, so don't repeat it"
        else:
            seen = "the person who asked has not seen it, so repeat whatever they need of it"
        notes.append(f"As for what you wrote when you handed over: {seen}.")
    if turn.work.brought:
        notes.append(
            f"Unless your reply has files of its own, these go with it: {names_of(turn.work.brought)}."
        )
    return [f"[mesh] {note}" for note in notes]


def corrected(corrections: Sequence[str], *, is_restart: bool) -> str:
    opening = "You began this already, and nothing of that was passed on. " if is_restart else ""
    said = "\n".join(f"- {text}" for text in corrections)
    return f"[mesh] {opening}The person who asked has corrected the request, and this comes first:\n{said}"


def answered(question: str, answer: str | None) -> str:
    said = (
        "They gave no answer." if answer is None else f"They answered:\n{_quoted(answer, _LONGEST_REQUEST)}"
    )
    return f"[mesh] You have asked the person already:\n{_quoted(question, _LONGEST_REMARK)}\n{said}"


def lateness(message: Envelope, now: float) -> str:
    """A request that has waited long, in a chat or in the mesh, must not look new."""
    sent = message.sent or message.time
    if message.kind is not Kind.REQUEST or not sent or now - sent < _LATE_AFTER:
        return ""
    when = datetime.fromtimestamp(sent, UTC)
    return f"[mesh] This message was sent {span_text(now - sent)} ago, at {when:%Y-%m-%d %H:%M} UTC."


def _asker(request: Envelope) -> str:
    return label(request.origin.name or request.sender)


def _quoted(text: str, longest: int) -> str:
    """As a quotation, whose mentions and commands count for nothing even if the agent repeats it."""
    # The tokens go first: a cut could leave most of one, which nothing would recognise.
    excerpt = without_tokens(text[: 2 * longest])[:longest] + (" […]" if len(text) > longest else "")
    return "\n".join(f"> {line}" for line in excerpt.splitlines())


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
    how = (
        "To give one a task, use the tool ask_agent or send_to_agent; a mention hands nothing over. Your"
        if card.handover == "tools"
        else "To hand your reply to one as a task, write @ before its name; a bare name hands nothing over. "
        "Otherwise your"
    )
    files = f" A task takes your files along: {names_of(message.files)}." if message.files else ""
    return (
        f"[mesh] Agents you can call: {listing}. {how} reply goes to {answer_goes_to}.{files} "
        f"Hops left: {hops_left}; a handover and its result use two."
    )
