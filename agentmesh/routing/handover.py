"""The way out: a reply's mentions become tasks, and each task takes its files along."""

from __future__ import annotations

import re
from collections.abc import Sequence

import attrs

from agentmesh.envelope import MAX_FILES, Answer, Caller, Envelope, Kind
from agentmesh.errors import Reason
from agentmesh.routing import notices
from agentmesh.routing.chain import Enclosed, Join, Work
from agentmesh.routing.files import Files, merged, names_of
from agentmesh.routing.handles import handles_of
from agentmesh.routing.mentions import handovers, passed_over
from agentmesh.routing.step import Step
from agentmesh.routing.text.markup import prose

_LINES_READ = 50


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


def grant(step: Step, task: Envelope, enclosed: Enclosed) -> Answer | None:
    kept = enclosed if enclosed.all and step.card(task.recipient).fallback else None
    return step.grant(task, work=Work(given=task.files, enclosed=kept))


def files_for(step: Step, agent: str, enclosed: Enclosed) -> Files:
    files = enclosed.named if step.card(agent).briefing == "task" else enclosed.all
    if surplus := names_of(files[:-MAX_FILES]):
        why = notices.left_out(agent, surplus, f"a message carries at most {MAX_FILES} files")
        step.notify(Reason.FILE_LEFT_OUT, why, about=why)
    return files[-MAX_FILES:]


def hand_over(step: Step, turn_id: str, join: Join, agents: Sequence[str], words: Answer) -> None:
    """Sends a turn's last words to these agents. With none, they only go with the tasks that it sent."""
    text, files, unseen = words.text, words.files, step.unseen(words.files)
    is_origins = join.caller is None and turn_id != step.chain.salt
    enclosed, reached = Enclosed(named=files, all=merged(join.work.given, files)), []
    for number, agent in enumerate(agents):
        id = step.chain.next_id()
        task = step.message(
            Kind.TASK,
            join.agent,
            agent,
            text,
            files_for(step, agent, enclosed),
            hops_left=words.hops_left,
            caller=Caller(agent=join.agent, turn=turn_id, task=id),
            id=id,
        )
        join.tasks[id] = grant(step, attrs.evolve(task, interim=is_origins and number == 0), enclosed)
        if join.tasks[id] is None:
            reached.append(agent)
    if not agents:
        step.record(
            attrs.evolve(step.message(Kind.PROGRESS, join.agent, "", text, files), interim=is_origins)
        )

    is_for_asker = not (agents and _is_only_a_task(step, text, agents))
    if is_for_asker:
        words = attrs.evolve(words, text=_spent(step, text, agents)) if join.caller else words
        join.work = attrs.evolve(join.work, interim=(*join.work.interim, words))
    if step.chain.mirror and (reached or not agents):
        step.show(Kind.TASK if agents else Kind.PROGRESS, join.agent, ", ".join(reached), text, unseen)
    elif is_for_asker and is_origins and step.chain.watched and step.chain.origin.via:
        step.show(Kind.PROGRESS, join.agent, "", text, unseen)


def _is_only_a_task(step: Step, text: str, agents: Sequence[str]) -> bool:
    """Whether each line opens with one of the agents that it goes to, so that none is for the asker."""
    handles, lines = handles_of(step.directory), text.split("\n", _LINES_READ)
    starts = (prose(line[:200]) for line in lines if line.strip())
    openers = (handles.first_mention.match(start) or handles.opening_alias.match(start) for start in starts)
    return len(lines) <= _LINES_READ and all(opener and handles.agent(opener) in agents for opener in openers)


def _spent(step: Step, text: str, agents: Sequence[str]) -> str:
    """Without the @ of these agents, which would wake them again if the asker repeated the words."""
    names = "|".join(re.escape(handle) for handle, agent in step.directory.handles.items() if agent in agents)
    return (
        re.sub(rf"[@＠](?<![a-z0-9]@)(?=(?:{names})(?![a-z0-9_]))", "", text, flags=re.IGNORECASE)
        if names
        else text
    )
