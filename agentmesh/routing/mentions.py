"""Which agents an agent's reply hands over to."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache

from agentmesh.routing.courtesies import only_courtesies
from agentmesh.routing.directory import Directory
from agentmesh.routing.handles import Handles, handles_of
from agentmesh.routing.markup import prose


def handovers(
    text: str, directory: Directory, *, sender: str, caller: str | None, settled: Collection[str]
) -> list[str]:
    """The agents that get this reply as a task, in order, once each.

    ``settled`` are the agents whose result the turn answers. Thanking or citing one must not wake it, so
    it takes a line that opens with its mention and says something more.
    """
    handles = handles_of(directory)
    if "@" not in text and "＠" not in text and not (handles.has_aliases and ("," in text or "，" in text)):
        return []
    words = _prose(text)
    positions: dict[str, tuple[int, int]] = {}
    for mention in handles.mention.finditer(words):
        if (agent := handles.agents[mention[1]]) not in settled:
            positions.setdefault(agent, (mention.start(), 0))
    for start, agents, said in _addressed_lines(words, handles):
        for place, agent in enumerate(agents):
            is_first = agent not in positions or start < positions[agent][0]
            if is_first and not (agent in settled and only_courtesies(said)):
                positions[agent] = (start, place)
    return [agent for agent in sorted(positions, key=positions.__getitem__) if agent not in (sender, caller)]


def passed_over(
    text: str, directory: Directory, *, sender: str, caller: str | None, handed: Collection[str]
) -> list[str]:
    """The agents that this reply mentions and that get no task from it, in order, once each."""
    if "@" not in text and "＠" not in text:
        return []
    handles = handles_of(directory)
    named = dict.fromkeys(handles.agents[name] for name in handles.mention.findall(_prose(text)))
    return [agent for agent in named if agent not in (sender, caller, *handed)]


_prose = lru_cache(maxsize=1)(prose)


def _addressed_lines(words: str, handles: Handles) -> Iterator[tuple[int, list[str], str]]:
    """For each line that opens with agents: where, which, and what it says before it turns to another."""
    for opener in handles.line_opener.finditer(words):
        agents, start = handles.run_from(opener)
        end = words.find("\n", start)
        end = len(words) if end < 0 else end
        if another := handles.mention.search(words, start, end):
            end = another.start()
        yield opener.start(), agents, words[start:end]
