"""Which agents an agent's reply hands over to."""

from __future__ import annotations

import re
from collections.abc import Collection

import attrs

from agentmesh.routing.directory import Directory
from agentmesh.routing.handles import Handles, handles_of
from agentmesh.routing.text import intent
from agentmesh.routing.text.markup import prose

# So many are judged at each end of a reply. In between, only an agent's first mention is.
_JUDGED = 100
_CONTEXT = 240
_AND = r"(?:and|or|y|und|et|[和与跟及と])"
_JOINER = re.compile(rf"[ *_,，、&/+]{{0,8}}(?:{_AND}[ *_]{{0,4}})?")
_COMMA = re.compile(r"[ *_]*[,，][ *_]*")
_LIST_GOES_ON = re.compile(rf"[ *_]{{0,4}}(?:[,，、] ?)?(?:{_AND}|for |[@.!。！\n]|\Z)")


@attrs.define
class _Run:
    """Names that stand together, as in "@a and @b", and so share their sentence."""

    start: int
    end: int
    agents: list[str]


def handovers(
    text: str, directory: Directory, *, sender: str, caller: str | None, settled: Collection[str]
) -> list[str]:
    """The agents that get this reply as a task, in order, once each.

    ``settled`` are the agents whose result the turn answers. It takes more to wake one of those.
    """
    handles = handles_of(directory)
    if "@" not in text and "＠" not in text and not (handles.has_aliases and ("," in text or "，" in text)):
        return []
    words = prose(text)
    runs = _runs(words, handles)
    handed: list[str] = []
    seen: set[str] = set()
    for place, run in enumerate(runs):
        if _JUDGED <= place < len(runs) - _JUDGED and seen.issuperset(run.agents):
            continue
        seen.update(run.agents)
        agents = [agent for agent in dict.fromkeys(run.agents) if agent not in (sender, caller, *handed)]
        if agents:
            limit = runs[place + 1].start + 1 if place + 1 < len(runs) else len(words)
            before = words[max(run.start - _CONTEXT, 0) : run.start]
            use = intent.use_of(before, words[run.end : min(run.end + _CONTEXT, limit)])
            handed += (agent for agent in agents if use.wakes(has_answered=agent in settled))
    return handed


def passed_over(
    text: str, directory: Directory, *, sender: str, caller: str | None, handed: Collection[str]
) -> list[str]:
    """The agents that this reply mentions outside code and that get no task from it, in order, once each."""
    if "@" not in text and "＠" not in text:
        return []
    handles = handles_of(directory)
    names = handles.mention.findall(prose(text, keep_quotations=True))
    named = dict.fromkeys(handles.agents[name] for name in names)
    return [agent for agent in named if agent not in (sender, caller) and agent not in handed]


def _runs(words: str, handles: Handles) -> list[_Run]:
    found = [(match.start(), match.end(), match[1]) for match in handles.mention.finditer(words)]
    if handles.has_aliases:
        found += ((*match.span(1), match[1]) for match in handles.opening_alias.finditer(words))
    runs: list[_Run] = []
    for start, end, name in sorted(found):
        if runs and _joins(words, runs[-1], start, end):
            runs[-1].end = end
            runs[-1].agents.append(handles.agents[name])
        else:
            runs.append(_Run(start, end, [handles.agents[name]]))
    return runs


def _joins(words: str, run: _Run, start: int, end: int) -> bool:
    if not _JOINER.fullmatch(words, run.end, start):
        return False
    # In "Thanks @a, @b please go on", the comma ends a clause.
    follows_word = words[max(run.start - 4, 0) : run.start].rstrip(" *_,，")[-1:].isalpha()
    return not (follows_word and _COMMA.fullmatch(words, run.end, start)) or bool(
        _LIST_GOES_ON.match(words, end)
    )
