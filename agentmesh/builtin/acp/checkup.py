"""What ``doctor`` finds out about an ACP agent, without calling its model."""

from __future__ import annotations

from pathlib import Path

import anyio
from acp import schema
from anyio.abc import SocketAttribute, SocketStream

from agentmesh.builtin.acp.client import Client
from agentmesh.builtin.acp.pool import open_pool
from agentmesh.builtin.acp.program import AcpProgram
from agentmesh.connector import AgentError, ConnectorError, Context, Finding, innermost


async def examine(agent: AcpProgram, context: Context) -> list[Finding]:
    try:
        async with open_pool(agent, agent.launch(context), context.log) as pool:
            with pool.place("doctor") as worker:
                return await _try_session(agent, await worker.started(), context)
    except* (AgentError, ConnectorError) as errors:
        error = innermost(errors)
    cure = "Run the `command` by hand, and check that it is the one for the program's ACP mode."
    return [agent.dialect.diagnose(str(error)) or Finding("error", str(error), cure)]


async def _try_session(agent: AcpProgram, client: Client, context: Context) -> list[Finding]:
    findings = [Finding("ok", "It starts, speaks ACP and opens a session.")]
    cwd = context.workspace.absolute()
    if not (agent.tools and agent.dialect.tools_ignored):
        await client.new(cwd, [])
    elif not await _dials_tools(client, cwd):
        findings.append(agent.dialect.tools_ignored)
    if not client.can_load:
        message = "It can't load sessions, so it forgets every conversation when it restarts."
        findings.append(Finding("warning", message, "Use a version of it that offers session/load."))
    wanted = context.options.concurrency or agent.traits.concurrency
    if wanted > (places := agent.max_processes * agent.dialect.places):
        message = f"Its `concurrency` is {wanted}, but turns beyond {places} at once fail as busy."
        findings.append(Finding("warning", message, "Raise `max_processes`, or lower `concurrency`."))
    return findings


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
