"""The way out: a reply's mentions become tasks, and each task takes its files along."""

from __future__ import annotations

import re
from collections.abc import Sequence

import attrs

from agentmesh.envelope import MAX_FILES, Answer, Caller, Kind
from agentmesh.errors import Reason
from agentmesh.routing import notices
from agentmesh.routing.chain import Join, Work
from agentmesh.routing.files import Files, merged, names_of
from agentmesh.routing.mentions import handovers, passed_over
from agentmesh.routing.step import Step

_OPENS_WITH_MENTION = re.compile(r"[\s*_-]*+[@＠]")
_NEW_PARAGRAPH = re.compile(r"\n[ \t\r]*+\n\s*+(?![*_-]*+ ?[@＠])\S")


def recipients(
    step: Step, sender: str, text: str, files: Files, *, caller: Caller | None, settled: Sequence[str]
) -> list[str]:
    """The agents that get these words as a task."""
    card, asker = step.card(sender), caller.agent if caller else None
    if card.handover == "tools":
        return []
    # Whoever is blocked on this answer gets it whole.
    meant = (
        []
        if caller and caller.blocking
        else handovers(text, step.directory, sender=sender, caller=asker, settled=settled)
    )
    named = passed_over(text, step.directory, sender=sender, caller=asker, handed=meant)
    step.passed_over += [(sender, agent) for agent in named if card.may_reach(agent)]
    for agent in meant:
        if not card.may_reach(agent):
            task = step.message(Kind.TASK, sender, agent, text, files)
            step.refuse(task, Reason.NOT_ALLOWED, notices.not_allowed(sender, agent), hold_text=False)
    return [agent for agent in meant if card.may_reach(agent)]


def files_for(step: Step, agent: str, work: Work, named: Files) -> Files:
    """What a task carries where its sender has not chosen: all that the sender was given, too."""
    files = named if step.card(agent).briefing == "task" else merged(work.given, named)
    if surplus := names_of(files[:-MAX_FILES]):
        why = notices.left_out(agent, surplus, f"a message carries at most {MAX_FILES} files")
        step.notify(Reason.FILE_LEFT_OUT, why, about=why)
    return files[-MAX_FILES:]


def hand_over(step: Step, turn_id: str, join: Join, agents: Sequence[str], words: Answer) -> None:
    """Sends a turn's last words to these agents. With none, they only go with the tasks that it sent."""
    text, files, unseen = words.text, words.files, step.unseen(words.files)
    is_origins = join.caller is None and turn_id != step.chain.salt
    reached = []
    for number, agent in enumerate(agents):
        id = step.chain.next_id()
        task = step.message(
            Kind.TASK,
            join.agent,
            agent,
            text,
            files_for(step, agent, join.work, files),
            hops_left=words.hops_left,
            caller=Caller(agent=join.agent, turn=turn_id, task=id),
            id=id,
        )
        join.tasks[id] = step.grant(attrs.evolve(task, interim=is_origins and number == 0))
        if join.tasks[id] is None:
            reached.append(agent)
    if not agents:
        step.record(
            attrs.evolve(step.message(Kind.PROGRESS, join.agent, "", text, files), interim=is_origins)
        )

    is_for_asker = not (agents and is_only_a_task(text))
    if is_for_asker:
        join.work = attrs.evolve(join.work, interim=(*join.work.interim, words))
    if step.chain.mirror and (reached or not agents):
        step.show(Kind.TASK if agents else Kind.PROGRESS, join.agent, ", ".join(reached), text, unseen)
    elif is_for_asker and is_origins and step.chain.watched and step.chain.origin.via:
        step.show(Kind.PROGRESS, join.agent, "", text, unseen)


def is_only_a_task(text: str) -> bool:
    """Whether each paragraph opens with a mention, so that none is likely to be meant for the asker."""
    return bool(_OPENS_WITH_MENTION.match(text)) and not _NEW_PARAGRAPH.search(text)
