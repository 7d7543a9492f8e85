"""The keys of the ``openai`` agent, and the parts that they set up."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, ClassVar

import attrs
import httpx

from agentmesh import values
from agentmesh.builtin.openai.conversation import Conversation, Model
from agentmesh.builtin.openai.endpoint import Endpoint
from agentmesh.builtin.openai.history import History
from agentmesh.builtin.openai.patience import Patience
from agentmesh.connector import AgentConnector, AgentTraits, Context, Finding, Turn, register_secret
from agentmesh.kit.http import open_client
from agentmesh.kit.proxies import a_proxy, proxy_variable

# Below the store's limit for one value.
_LARGEST_HISTORY = 400_000
_CONNECT_TIMEOUT = 15.0


def _a_url(instance: object, field: object, value: str) -> None:
    try:
        url = httpx.URL(value)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or (url.port or 0) > 65535:
        raise ValueError('expected a URL with no password in it, such as "http://127.0.0.1:11434/v1"')


def _a_key(value: str | None) -> str | None:
    key = (value or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("expected a key of printable ASCII characters, on one line")
    register_secret(key)
    return key or None


def _own_parameters(instance: object, field: object, value: Mapping[str, Any]) -> None:
    if taken := sorted({"messages", "model", "stream", "tools"}.intersection(value)):
        raise ValueError(f"expected no {taken[0]!r} here, since the connector sets it")


@attrs.define(kw_only=True, eq=False)
class OpenAI(AgentConnector):
    """An agent that calls ``/chat/completions``, and keeps each session's history on the bus."""

    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="shared", attachments="images", streaming=True, usage="tokens"
    )

    base_url: str = attrs.field(validator=_a_url)
    model: str
    api_key: str | None = attrs.field(default=None, converter=_a_key, repr=False)
    system: str = ""
    stream: bool = True
    tools: bool = True
    max_tool_rounds: int = attrs.field(default=8, validator=attrs.validators.ge(1))
    #: In exchanges: a message and its answer.
    max_history: int = attrs.field(default=20, validator=attrs.validators.ge(0))
    max_history_size: int = attrs.field(
        default=100_000,
        converter=values.byte_size,
        validator=[attrs.validators.ge(1000), attrs.validators.le(_LARGEST_HISTORY)],
    )
    #: The most seconds that one turn waits, in all, for an endpoint that says "try later".
    max_wait: float = attrs.field(default=15 * 60.0, converter=values.seconds)
    #: More fields for each request, such as ``temperature``.
    parameters: dict[str, Any] = attrs.field(factory=dict, validator=_own_parameters)
    #: Whether the model's text begins as thinking, with no opening tag. None finds that out.
    starts_thinking: bool | None = None
    #: A PEM file with the only authorities to trust.
    tls_ca: Path | None = attrs.field(default=None, converter=values.optional_path)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _model: Model = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.tls_ca and httpx.URL(self.base_url).scheme != "https":
            raise ValueError("expected an https:// `base_url` with `tls_ca`")

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._endpoint() as endpoint:
            self._model = Model(
                endpoint=endpoint,
                request={**self.parameters, "model": self.model, "stream": self.stream},
                system=self.system,
                max_tool_rounds=self.max_tool_rounds if self.tools else 0,
                starts_thinking=self.starts_thinking,
                log=context.log,
            )
            yield

    async def check(self, context: Context) -> list[Finding]:
        async with self._endpoint() as endpoint:
            return [await endpoint.check(self.model)]

    async def take_turn(self, turn: Turn) -> str:
        history = History(turn, self.max_history, self.max_history_size)
        await history.load()
        return await Conversation(self._model, turn, history, await Patience.of(turn, self.max_wait)).answer()

    @asynccontextmanager
    async def _endpoint(self) -> AsyncIterator[Endpoint]:
        async with open_client(
            self.base_url,
            proxy=self.proxy,
            tls_ca=self.tls_ca,
            headers={"Authorization": f"Bearer {self.api_key}"} if self.api_key else {},
            # The mesh times the turn and counts how many run at once.
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
            # Servers close idle connections after 5 seconds, and a request that crosses that is lost.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        ) as http:
            yield Endpoint(http, self.base_url, "`proxy`" if self.proxy else proxy_variable(self.base_url))
