"""What ``agentmesh doctor`` finds out about a gateway. It runs no turn."""

from __future__ import annotations

from contextlib import suppress

import anyio

from agentmesh.connector import Finding, Unavailable
from agentmesh_openclaw.connection import Connection, ConnectionLost
from agentmesh_openclaw.endpoint import Endpoint
from agentmesh_openclaw.frames import list_at, text_at
from agentmesh_openclaw.handshake import HandshakeError

NO_DEFAULT_AGENT = "OpenClaw has several agents and no default."
TESTED_VERSIONS = ("2026.5.7", "2026.9.6")
_LISTING_SECONDS = 20


async def diagnose(endpoint: Endpoint, agent: str | None, approver: Endpoint | None) -> list[Finding]:
    findings = []
    if not endpoint.is_encrypted and not endpoint.is_loopback:
        findings.append(
            Finding(
                "warning",
                f"The secret and all messages travel unencrypted to {endpoint.url}.",
                "Use wss://, or a tunnel to a loopback port.",
            )
        )
    try:
        connection = await endpoint.connect()
    except HandshakeError as problem:
        return [*findings, Finding("error", problem.cause, problem.cure)]
    hello, agents = connection.hello, await _list_agents(connection)

    findings.append(
        Finding("ok", f"OpenClaw {hello.version} answers at {endpoint.url} (protocol {hello.protocol}).")
    )
    if hello.version not in TESTED_VERSIONS:
        findings.append(
            Finding(
                "warning",
                f"agentmesh is tested with OpenClaw {' and '.join(TESTED_VERSIONS)}, "
                f"and this is {hello.version or 'a release that names no version'}.",
                f"If turns or tools fail, upgrade agentmesh, or use OpenClaw {TESTED_VERSIONS[-1]}.",
            )
        )
    if stale := endpoint.stale_secret:
        findings.append(Finding("warning", f"{stale.cause} The device token still works.", stale.cure))
    if refusal := endpoint.no_questions:
        message = (
            "This device was paired without the scope operator.questions, so OpenClaw's own questions fail."
        )
        findings.append(Finding("warning", message, refusal.cure))
    choose = f"Set `agent` to one of: {', '.join(agents)}."
    if agent and agents and agent not in agents:
        findings.append(Finding("error", f"OpenClaw has no agent {agent!r}.", choose))
    if not agent and not hello.default_agent:
        findings.append(Finding("error", NO_DEFAULT_AGENT, choose))
    if not agent and hello.default_agent and not hello.has_model:
        findings.append(Finding("error", "OpenClaw has no model configured.", "Run `openclaw onboard`."))
    if approver:
        findings += await _check_approver(approver)
    return findings


async def _check_approver(approver: Endpoint) -> list[Finding]:
    try:
        connection = await approver.connect()
    except HandshakeError as problem:
        return [Finding("error", f"For `relay_approvals`: {problem.cause}", problem.cure)]
    await connection.close()
    if connection.hello.protocol == 3:
        message = "This OpenClaw doesn't say which run an approval is for."
        return [Finding("error", message, "Upgrade it, or take `relay_approvals` out.")]
    return []


async def _list_agents(connection: Connection) -> list[str]:
    """Asks for the ids of the gateway's agents, and closes the connection."""
    listing = {}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(connection.read)
        with anyio.move_on_after(_LISTING_SECONDS), suppress(ConnectionLost, Unavailable):
            listing = await connection.call("agents.list", {})
        tasks.cancel_scope.cancel()
    return [text_at(agent, "id") for agent in list_at(listing, "agents")]
