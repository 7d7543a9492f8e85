"""An agent that calls from outside the mesh's own code, known by its token."""

from __future__ import annotations

from agentmesh.client.client import DEFAULT_TIMEOUT
from agentmesh.client.door import DoorClient
from agentmesh.errors import UsageError
from agentmesh.routing.addressing import match_trigger
from agentmesh.serve.frames import Call, Outcome


async def perform(client: DoorClient, call: Call) -> Outcome:
    if call.action == "tool":
        return Outcome(text=await client.use_tool(call.tool, call.arguments))
    client, bearer = client.in_session(call.session), client.bearer
    if call.action == "post":
        return Outcome(chain=await client.post(call.agent or bearer.agent, call.to, call.text))
    agent, text = call.agent, call.text
    if call.action == "dispatch":
        match = match_trigger(text, client.directory)
        if match is None or match[0] == bearer.agent:
            return Outcome()
        agent, text = match
        if not text.strip():
            raise UsageError(f"The trigger for {agent} has no task after it.")
        text += call.suffix
    elif not text.strip() and not call.attachments:
        raise UsageError("There is nothing to ask: the text is blank.")
    timeout = DEFAULT_TIMEOUT if call.timeout is None else call.timeout
    return Outcome(
        agent=agent, result=await client.ask(agent, text, attachments=call.attachments, timeout=timeout)
    )
