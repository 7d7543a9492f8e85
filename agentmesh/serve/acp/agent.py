"""``agentmesh acp``: the ACP sessions, and how each prompt ends."""

from __future__ import annotations

import os
import re
import stat
import uuid
from importlib.metadata import version
from typing import Any, cast

import acp
import anyio
from acp import schema

from agentmesh.client.connect import connect
from agentmesh.errors import MeshError, Reason, UsageError
from agentmesh.redaction import redact
from agentmesh.result import Result
from agentmesh.serve import spawned
from agentmesh.serve.acp import content
from agentmesh.serve.acp.prompts import Prompt
from agentmesh.serve.acp.view import View
from agentmesh.serve.frames import MAX_CALL_BYTES, Call

#: The ``Origin.channel`` of a person's prompts.
CHANNEL = "acp"

_SESSION_ID = re.compile(r"[0-9a-f]{32}")
_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603


async def run_stdio(config: spawned.ConfigPath, agent: str, peer: str | None) -> None:
    """Serves the agent until standard input ends. With a ``peer``, all ACP sessions are one mesh session."""
    if not (_is_stream(0) and _is_stream(1)):
        raise UsageError(
            "`agentmesh acp` speaks on pipes, and is for an ACP client to start. It can't use files."
        )
    # The SDK answers "method not found" for the parts of its interface that are left out.
    served = cast(acp.Agent, _Agent(config, agent, peer))
    await acp.run_agent(served, stdio_buffer_limit_bytes=MAX_CALL_BYTES)


def _is_stream(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


class _Agent:
    """Keeps nothing of a session but its id, which is the peer. So any later process can go on with it."""

    _client: acp.Client

    def __init__(self, config: spawned.ConfigPath, agent: str, peer: str | None) -> None:
        self._config = config
        self._agent = agent
        self._peer = peer
        self._prompts: dict[anyio.CancelScope, str] = {}
        #: The sessions that have been told of the commands.
        self._offered: set[str] = set()

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        prompts = schema.PromptCapabilities(image=True, embedded_context=True)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities(load_session=True, prompt_capabilities=prompts),
            agent_info=schema.Implementation(
                name="agentmesh", title=self._agent, version=version("agentmesh")
            ),
        )

    async def new_session(self, **_: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(session_id=uuid.uuid4().hex)

    async def load_session(self, session_id: str, **_: Any) -> schema.LoadSessionResponse:
        _check(session_id)
        return schema.LoadSessionResponse()

    async def cancel(self, session_id: str, **_: Any) -> None:
        for prompt, session in self._prompts.items():
            if session == session_id:
                prompt.cancel()

    async def prompt(self, session_id: str, prompt: list[content.Block], **_: Any) -> schema.PromptResponse:
        _check(session_id)
        view, scope = View(self._client, session_id), anyio.CancelScope()
        self._prompts[scope] = session_id
        try:
            with scope:
                result = await self._ask(self._peer or session_id, prompt, view)
                # Not at `session/new`: a client drops what comes for a session before that has returned.
                if session_id not in self._offered and not spawned.agent_token():
                    self._offered.add(session_id)
                    await view.offer_commands()
                return await _conclude(result, view)
            return schema.PromptResponse(stop_reason="cancelled")
        except MeshError as error:
            code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL_ERROR
            raise acp.RequestError(code, redact(str(error)), {"reason": error.reason}) from None
        finally:
            del self._prompts[scope]

    async def _ask(self, peer: str, prompt: list[content.Block], view: View) -> Result | None:
        text, attachments = content.read(prompt)
        if token := spawned.agent_token():
            call = Call(action="ask", agent=self._agent, text=text, attachments=attachments, session=peer)
            result = (await spawned.call_as_agent(self._config, token, call)).result
            assert result is not None
            await view.say(result.text)
            view.notices = [notice.text for notice in result.notices if notice.reason != Reason.AGENT_DOWN]
            return result
        async with connect(self._config) as client:
            origin = client.origin_of(CHANNEL, peer)
            return await Prompt(client, origin, self._agent, view).run(text, attachments)


async def _conclude(result: Result | None, view: View) -> schema.PromptResponse:
    if result is None:
        return schema.PromptResponse(stop_reason="end_turn")
    await view.finish(result.attachments)
    if result.status == "timeout":
        raise MeshError("No answer came within an hour, so the work was stopped.", reason="timeout")
    if result.reason == Reason.CANCELLED:
        return schema.PromptResponse(stop_reason="cancelled")
    if result.status == "failed" and not (result.text or result.attachments):
        cause = "\n\n".join(view.notices) or f"The turn failed ({result.reason})."
        raise MeshError(cause, reason=result.reason)
    await view.show_notices()
    return schema.PromptResponse(
        stop_reason="max_turn_requests" if result.status == "stopped" else "end_turn"
    )


def _check(session_id: str) -> None:
    if not _SESSION_ID.fullmatch(session_id):
        raise acp.RequestError.resource_not_found(session_id[:80])
