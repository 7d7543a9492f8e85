"""Puts a session in a mode in which ``approvals`` holds. In their own, most coding agents don't ask."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentmesh.connector import AgentError

if TYPE_CHECKING:
    from agentmesh.builtin.acp.client import Client


async def enter_mode(client: Client, session: str, chosen: str | None, approvals: str) -> bool:
    """Whether the program is known to ask from now on. ``chosen`` is the key ``acp_mode``."""
    view, dialect = client.view(session), client.dialect
    if chosen is not None and chosen not in view.modes:
        offered = ", ".join(view.modes) or "none"
        raise AgentError(f"{dialect.title} has no `acp_mode` {chosen!r}. Its modes: {offered:.400}.")
    asking = dialect.asking_mode(chosen or view.mode, view.modes)
    if approvals == "deny" and dialect.unguarded and not (chosen or asking):
        raise AgentError(f"{dialect.unguarded.message} {dialect.unguarded.cure}")
    mode = chosen or (asking if approvals != "allow" else None)
    if mode and mode != view.mode:
        await client.set_mode(session, mode)
    return asking is not None and asking == view.mode
