"""OpenClaw's requests to run a command, settled by the mesh's ``approvals``."""

from __future__ import annotations

from agentmesh.connector import Turn
from agentmesh_openclaw.frames import Frame, count_at, list_at, text_at
from agentmesh_openclaw.gateway import Gateway


async def relay(approval: Frame, turn: Turn, approver: Gateway) -> None:
    """Settles one, unless OpenClaw does so first."""
    approval_id = text_at(approval, "id")
    seconds = (count_at(approval, "expiresAtMs") - count_at(approval, "createdAtMs")) / 1000
    with approver.until_resolved(approval_id):
        # With no `kind`, "always" covers these very words. A program's name would cover too much.
        is_allowed = await turn.approve(_wording(approval.get("request")), timeout=seconds or None)
        # Never allow-always, which would change OpenClaw's own list for every session.
        decision = "allow-once" if is_allowed else "deny"
        await approver.insist("exec.approval.resolve", {"id": approval_id, "decision": decision})


def _wording(request: object) -> str:
    details = {
        "Folder": text_at(request, "cwd"),
        "Node": text_at(request, "nodeId"),
        "Variables that it sets": ", ".join(map(str, list_at(request, "envKeys"))),
        "Warning": text_at(request, "warningText"),
    }
    lines = [f"{label}: {value}" for label, value in details.items() if value]
    return "\n".join([f"Run this command?\n{text_at(request, 'command')}", *lines])
