"""How a connector offers ``agentmesh link``: it turns an ``Offer`` into a ``Plan`` for its agent's host."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

import attrs

from agentmesh.errors import UsageError

__all__ = ["CannotLink", "Linkable", "Offer", "Plan"]


class CannotLink(UsageError):
    """The host can't be linked as asked, or its file can't be edited safely. Nothing is changed."""


@attrs.frozen(kw_only=True)
class Offer:
    """What the mesh gives one agent's host."""

    agent: str
    #: The agent's own token. The host's shell gets it as ``$AGENTMESH_TOKEN``.
    token: str = attrs.field(repr=False)
    #: The ``[http]`` listener, and the shell's ``$AGENTMESH_URL``. The MCP server is at ``/mcp``.
    http_url: str
    #: The WebSocket channel that a plugin dials. With None, link the MCP server instead; never both.
    websocket_url: str | None
    #: Runs ``agentmesh``, whatever the host's PATH.
    command: tuple[str, ...]
    #: The text of SKILL.md, for a skill named ``agentmesh``.
    skill: str
    #: How many seconds the host should wait for a tool call.
    timeout: int
    #: The host's configuration file, if the user named it. It is absolute.
    host_config: Path | None = None
    #: With ``--acpx``: the command that serves each agent that this one may call, over ACP.
    acp_commands: Mapping[str, tuple[str, ...]] | None = None


@attrs.frozen(kw_only=True)
class Plan:
    """What the host needs. ``--apply`` works out every edit before it writes anything."""

    #: The bare JSON or YAML to merge into the host's configuration.
    snippet: str = attrs.field(repr=False)
    #: The host's own files, its configuration first. Each function takes the text ("" if there is no file)
    #: and returns the new one, the same if it is linked already, or raises ``CannotLink`` with the cause.
    #: A changed file is backed up, and made private.
    edits: Mapping[Path, Callable[[str], str]]
    #: Our own files, such as the plugin and the skill, and their text. They must hold no secret.
    files: Mapping[Path, str] = attrs.field(factory=dict)
    #: Sentences for the user, such as what to restart.
    notes: tuple[str, ...] = ()


@runtime_checkable
class Linkable(Protocol):
    """An agent connector whose host can start conversations itself."""

    def link(self, offer: Offer) -> Plan:
        """Writes nothing, and needs no running host."""
