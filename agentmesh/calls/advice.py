"""What to tell a caller whose token is missing or wrong."""

from __future__ import annotations

from agentmesh.routing.directory import Directory

#: The types of agent that ``agentmesh link`` takes.
_LINKABLE = frozenset({"openclaw", "hermes-acp", "hermes-cli", "hermes-ws"})


def where_tokens_come_from(directory: Directory) -> str:
    """Names no agent, since a stranger may read it."""
    advice = "A program that the mesh starts gets its token in $AGENTMESH_TOKEN."
    if any(card.type in _LINKABLE for card in directory.agents.values()):
        advice += " An OpenClaw or a Hermes gets it from `agentmesh link AGENT --apply`."
    return advice
