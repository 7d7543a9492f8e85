"""An agent that calls from outside the mesh's own code, known by its token."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agentmesh.calls.sources import call_digest, locate
from agentmesh.calls.tokens import Bearer
from agentmesh.client import DEFAULT_TIMEOUT, Client
from agentmesh.errors import BusError, UsageError
from agentmesh.hosting.services import Services
from agentmesh.routing.addressing import match_trigger
from agentmesh.serve.frames import Call, Outcome


async def perform(services: Services, bearer: Bearer, call: Call) -> Outcome:
    if call.action == "tool":
        return Outcome(text=await use_tool(services, bearer, call.tool, call.arguments))
    client = Client(services, bearer, call.session)
    if call.action == "post":
        return Outcome(chain=await client.post(call.agent or bearer.agent, call.to, call.text))
    agent, text = call.agent, call.text
    if call.action == "dispatch":
        match = match_trigger(text, services.engine.directory)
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


async def use_tool(services: Services, bearer: Bearer, name: str, arguments: Mapping[str, Any]) -> str:
    try:
        source = await locate(services.bus, bearer, call=call_digest(name, arguments))
    except BusError as error:
        return unreachable(error)
    return await services.tools.call(source, name, arguments)


def unreachable(error: BusError) -> str:
    return f"The mesh can't be reached just now. {error}"
