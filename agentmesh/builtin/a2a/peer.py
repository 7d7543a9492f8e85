"""Reaches somebody else's A2A agent: its card, the token, and what its errors mean."""

from __future__ import annotations

from collections.abc import AsyncIterator, Generator

import attrs
import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard
from a2a.utils.errors import A2AError

from agentmesh.builtin.a2a.links import origin
from agentmesh.connector import AgentError, Unavailable
from agentmesh.kit.http import NOT_SENT, cause

CARD_PATH = "/.well-known/agent-card.json"

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_TIME_FOR_THE_CARD = 30.0
_LARGEST_RESPONSE = 256 * 2**20
_TRY_LATER = (429, 503)


@attrs.frozen
class OwnOriginsOnly(httpx.Auth):
    """Adds the token to requests for the origins that the user wrote, and to no others."""

    _token: str | None = attrs.field(repr=False)
    _urls: tuple[str, ...]

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self._token and any(origin(request.url) == origin(httpx.URL(url)) for url in self._urls):
            request.headers["Authorization"] = f"Bearer {self._token}"
        yield request


@attrs.frozen
class _Bounded(httpx.AsyncByteStream):
    """A response's body, which the SDK would read to any length."""

    _stream: httpx.AsyncByteStream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for block in self._stream:
            if (size := size + len(block)) > _LARGEST_RESPONSE:
                raise AgentError(f"Its answer is larger than {_LARGEST_RESPONSE // 2**20} MiB.")
            yield block

    async def aclose(self) -> None:
        await self._stream.aclose()


async def bound(response: httpx.Response) -> None:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise AgentError("Its answer is compressed, though it was asked not to be, so its size is unknown.")
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = _Bounded(response.stream)


@attrs.frozen
class Peer:
    """An agent at the URL that the user wrote."""

    http: httpx.AsyncClient
    url: str
    endpoint: str | None

    async def card(self) -> AgentCard:
        resolver = A2ACardResolver(self.http, self.url.removesuffix(CARD_PATH))
        try:
            return await resolver.get_agent_card(http_kwargs={"timeout": _TIME_FOR_THE_CARD})
        except A2AError as error:
            if is_passing(error):
                raise Unavailable(f"{self.url} can't be reached ({explain(error)})") from None
            if status_of(error) in (401, 403):
                raise AgentError(explain(error)) from None
            found = explain(error) if status_of(error) else "it answers with something else"
            raise AgentError(f"There is no agent card at {self.url} ({found}). Check `url`.") from None

    def client(self, card: AgentCard) -> Client:
        """The card chooses the path of the calls, but not the host: it could name any."""
        usable = [way for way in card.supported_interfaces if way.protocol_binding in _BINDINGS]
        if not usable:
            raise AgentError("Its card offers neither JSONRPC nor HTTP+JSON.")
        own = AgentCard(capabilities=card.capabilities, supported_interfaces=usable)
        for way in own.supported_interfaces:
            try:
                way.url = self.endpoint or str(
                    httpx.URL(self.url).copy_with(raw_path=httpx.URL(way.url).raw_path)
                )
            except httpx.InvalidURL:
                raise AgentError("Its card has no valid URL. Set `endpoint`.") from None
        # A task's id is needed at once, to cancel it or to find it again.
        config = ClientConfig(httpx_client=self.http, supported_protocol_bindings=_BINDINGS, polling=True)
        try:
            return ClientFactory(config).create(own)
        except ValueError:
            raise AgentError("Its card offers no version of A2A from 0.3 on.") from None


def status_of(error: A2AError) -> int | None:
    return (
        error.__cause__.response.status_code if isinstance(error.__cause__, httpx.HTTPStatusError) else None
    )


def began_nothing(error: A2AError) -> bool:
    return isinstance(error.__cause__, NOT_SENT) or status_of(error) in _TRY_LATER


def is_passing(error: A2AError) -> bool:
    """Whether the peer is only away for now."""
    return isinstance(error.__cause__, httpx.TransportError) or status_of(error) in (*_TRY_LATER, 502, 504)


def explain(error: A2AError) -> str:
    if (status := status_of(error)) in (401, 403):
        return f"It refuses the call (HTTP {status}). Check `token`."
    if status:
        return f"HTTP {status}"
    return cause(error.__cause__) if isinstance(error.__cause__, httpx.TransportError) else error.message
