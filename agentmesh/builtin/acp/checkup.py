"""What ``doctor`` finds out about an ACP agent, without calling its model."""

from __future__ import annotations

from pathlib import Path

import anyio
from acp import schema
from anyio.abc import SocketAttribute, SocketStream

from agentmesh.builtin.acp.client import Client
from agentmesh.builtin.acp.modes import enter_mode
from agentmesh.builtin.acp.pool import open_pool
from agentmesh.builtin.acp.program import AcpProgram
from agentmesh.connector import AgentError, ConnectorError, Context, Finding, innermost


async def examine(agent: AcpProgram, context: Context) -> list[Finding]:
    cure = "Run the `command` by hand, and check that it is the one for the program's ACP mode."
    try:
        async with open_pool(agent, await agent.prepared(context), context.log) as pool:
            with pool.place("doctor") as worker:
                client = await worker.started()
                cure = client.dialect.login
                return await _try_session(agent, client, context)
    except* (AgentError, ConnectorError) as errors:
        error = innermost(errors)
    return [agent.dialect.diagnose(str(error)) or Finding("error", str(error), cure)]


async def _try_session(agent: AcpProgram, client: Client, context: Context) -> list[Finding]:
    dialect, cwd = client.dialect, context.workspace.absolute()
    name = dialect.title if dialect is agent.dialect else f"{dialect.title} ({client.version})"
    findings = [Finding("ok", f"{name} starts, speaks ACP and opens a session.")]
    if agent.tools and dialect.tools_ignored and not await _dials_tools(client, cwd):
        findings.append(dialect.tools_ignored)
    if dialect.unguarded or agent.acp_mode or not (agent.tools and dialect.tools_ignored):
        session = await client.new(cwd, [])
        findings += await _try_mode(client, session, agent.acp_mode, context.options.approvals)
    if is_logged_out := await client.is_logged_out():
        findings.append(Finding("error", f"{dialect.title} is not logged in.", dialect.login))
    elif is_logged_out is None:
        findings.append(Finding("warning", f"{dialect.title} shows no sign of a login.", dialect.login))
    if not client.can_load:
        message = "It can't load sessions, so it forgets every conversation when it restarts."
        findings.append(Finding("warning", message, "Use a version of it that offers session/load."))
    wanted = context.options.concurrency or agent.traits.concurrency
    if wanted > (places := agent.max_processes * agent.dialect.places):
        message = f"Its `concurrency` is {wanted}, but turns beyond {places} at once fail as busy."
        findings.append(Finding("warning", message, "Raise `max_processes`, or lower `concurrency`."))
    return findings


async def _try_mode(client: Client, session: str, mode: str | None, approvals: str) -> list[Finding]:
    try:
        asks = await enter_mode(client, session, mode, approvals)
    except AgentError as error:
        return [Finding("error", str(error), "Until then its turns fail.")]
    if asks or approvals == "allow":
        return []
    if client.dialect.unguarded and not mode:
        return [client.dialect.unguarded]
    if client.dialect.unguarded or approvals == "deny":
        where = f"In the mode {mode!r} it" if mode else "It"
        message = f"{where} may act without asking, and `approvals` covers only what it asks about."
        return [Finding("warning", message, "Restrict it in its own settings, or run it in a container.")]
    return []


async def _dials_tools(client: Client, cwd: Path) -> bool:
    """Whether it connects to a session's MCP server before it has finished opening that session."""
    dialled = False
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listeners:
        url = f"http://127.0.0.1:{listeners.extra(SocketAttribute.local_port)}/mcp"

        async def hang_up(connection: SocketStream) -> None:
            nonlocal dialled
            dialled = True
            tasks.cancel_scope.cancel()
            await connection.aclose()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listeners.serve, hang_up)
            await client.new(cwd, [schema.HttpMcpServer(type="http", name="doctor", url=url, headers=[])])
            tasks.cancel_scope.cancel()
    return dialled
