"""An agent behind an HTTP service that takes {"session", "text"} and answers {"session", "text"}."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar

import attrs
import httpx

from agentmesh.connector import AgentConnector, AgentError, AgentTraits, Context, Turn, Unavailable
from agentmesh.kit.http import open_client


@attrs.define(kw_only=True)
class Service(AgentConnector):
    """An agent whose sessions the service keeps."""

    traits: ClassVar[AgentTraits] = AgentTraits(sessions="shared")

    url: str
    _http: httpx.AsyncClient = attrs.field(init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        # The mesh cancels a turn that takes too long.
        async with open_client(self.url, timeout=httpx.Timeout(None, connect=10)) as self._http:
            yield

    async def take_turn(self, turn: Turn) -> str:
        request = {"session": await turn.memory.get("session"), "text": turn.prompt}
        try:
            response = await self._http.post(self.url, json=request)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise Unavailable("The service can't be reached. Start it, or correct `url`.") from None
        if not response.is_success:
            raise AgentError(f"The service answered {response.status_code}: {response.text[:200]}")
        answer = response.json()
        await turn.memory.put("session", answer["session"])
        return str(answer["text"])
