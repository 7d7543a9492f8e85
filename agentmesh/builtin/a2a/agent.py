"""The keys of the ``a2a`` agent, and what it tells the peer."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import ClassVar

import attrs
import httpx
from a2a.types import GetTaskRequest
from a2a.utils.errors import A2AError

from agentmesh import values
from agentmesh.builtin.a2a import links
from agentmesh.builtin.a2a.call import Call
from agentmesh.builtin.a2a.peer import OwnOriginsOnly, Peer, bound, explain, is_passing, status_of
from agentmesh.connector import (
    AgentConnector,
    AgentError,
    AgentTraits,
    Context,
    Finding,
    Kind,
    Reply,
    Turn,
    Unavailable,
    redact,
    register_secret,
)
from agentmesh.kit.http import open_client
from agentmesh.kit.proxies import a_proxy

_CONNECT_TIMEOUT = 15.0


def _a_token(value: str | None) -> str | None:
    token = (value or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("expected a token of printable ASCII characters, on one line")
    register_secret(token)
    return token or None


def _an_endpoint(value: str | None) -> str | None:
    return None if value is None else links.a_place(value)


@attrs.define(kw_only=True, eq=False)
class A2A(AgentConnector):
    """Somebody else's A2A agent. Each session is one context there, and each turn one task."""

    # A turn only waits, and a ring through another mesh holds one for each lap.
    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="shared", attachments="all", streaming=True, concurrency=64
    )

    #: Where its card is found.
    url: str = attrs.field(converter=links.a_place)
    token: str | None = attrs.field(default=None, converter=_a_token, repr=False)
    #: Where calls go. None means the card's path, on the host of ``url``.
    endpoint: str | None = attrs.field(default=None, converter=_an_endpoint)
    fetch_from: tuple[str, ...] = attrs.field(default=(), converter=links.places)
    tls_ca: Path | None = attrs.field(default=None, converter=values.optional_path)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _peer: Peer = attrs.field(init=False, repr=False)
    _context: Context = attrs.field(init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self._context = context
        async with self._reach() as self._peer:
            yield

    async def take_turn(self, turn: Turn) -> Reply:
        client = self._peer.client(await self._peer.card())
        task = await Call(client, turn).make(self._words(turn))
        return await task.reply(self._fetch)

    async def check(self, context: Context) -> list[Finding]:
        async with self._reach() as peer:
            try:
                card = await peer.card()
                # A card is often open to all, so only a call tries the token.
                await peer.client(card).get_task(GetTaskRequest(id="agentmesh-doctor"))
            except (AgentError, Unavailable) as error:
                return [Finding("error", str(error))]
            except A2AError as error:
                if status_of(error) or is_passing(error):
                    cure = "Calls go to the host of `url`. If its card names another, set `endpoint` to that."
                    is_the_token = status_of(error) in (401, 403)
                    return [Finding("error", f"A call fails: {explain(error)}", "" if is_the_token else cure)]
        findings = [Finding("ok", f"{card.name[:80]!r} answers at {self.url}")]
        if any(url.startswith("http:") and not values.is_loopback(url) for url in self._urls):
            findings.append(Finding("warning", "Messages cross the network in the clear.", "Use https://."))
        return findings

    @property
    def _urls(self) -> tuple[str, ...]:
        return (self.url, self.endpoint) if self.endpoint else (self.url,)

    def _words(self, turn: Turn) -> str:
        """The whole prompt names the mesh's other agents, and quotes what people said among themselves."""
        options = self._context.options
        if options.briefing == "full":
            return turn.prompt
        label = f"[result from {turn.sender}] " if turn.kind is Kind.RESULT else ""
        instructions = f"\n\n[Standing instructions] {options.instructions}" if options.instructions else ""
        return redact(label + turn.text + instructions)

    async def _fetch(self, url: str) -> bytes:
        is_own = any(url.startswith(str(httpx.URL(own).copy_with(path="/"))) for own in self._urls)
        return await links.fetch(url, self.fetch_from, self._peer.http if is_own else None)

    @asynccontextmanager
    async def _reach(self) -> AsyncIterator[Peer]:
        async with open_client(
            self.url,
            proxy=self.proxy,
            tls_ca=self.tls_ca,
            auth=OwnOriginsOnly(self.token, self._urls),
            headers={"Accept-Encoding": "identity"},
            event_hooks={"response": [bound]},
            # The mesh times the turn and counts how many run at once.
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
            # Servers close idle connections after 5 seconds, and a request that crosses that is lost.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        ) as http:
            yield Peer(http, self.url, self.endpoint)
