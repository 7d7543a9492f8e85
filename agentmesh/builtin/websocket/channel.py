"""The server: whom it admits, and which connection gets what."""

from __future__ import annotations

import hmac
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import ClassVar
from urllib.parse import parse_qsl

import anyio
import attrs
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from agentmesh import values
from agentmesh.builtin.listening import ListeningChannel, listen_key
from agentmesh.builtin.websocket.client import AgentClient, Client, Connection, ProgramClient
from agentmesh.builtin.websocket.frames import MAX_FRAME_BYTES, Frame, FrameError, Source, address
from agentmesh.builtin.websocket.uploads import Spool, Uploads
from agentmesh.connector import (
    Approval,
    ChannelTraits,
    Context,
    Finding,
    Inbox,
    Origin,
    Outbound,
    Progress,
    Unavailable,
    Verdict,
)

MAX_CONNECTIONS = 1024
_CLOSE_TIMEOUT = 2.0

# The library logs request lines and headers, and with them any token that a client tries.
_NO_LOG = logging.Logger(__name__, logging.CRITICAL + 1)


def _a_path(instance: object, field: object, value: str) -> None:
    if not value.startswith("/") or "?" in value:
        raise ValueError(f'expected a path such as "/ws", got {value!r}')


def _query(request: Request) -> Frame:
    return Frame(dict(parse_qsl(request.path.partition("?")[2])))


def _token(request: Request) -> str:
    for header in request.headers.get_all("Authorization"):
        scheme, _, token = header.partition(" ")
        if scheme.lower() == "bearer":
            return token.strip()
    # A token has no spaces: these are plus signs that the client did not escape.
    return _query(request).text("token").replace(" ", "+")


@attrs.define(kw_only=True, eq=False)
class WebSocket(ListeningChannel):
    """A token-protected server. The reference page on WebSocket describes its frames."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(chosen_ids=True, mirror=False, files=True)

    _address: str = listen_key("127.0.0.1:8765")
    path: str = attrs.field(default="/", validator=_a_path)
    token: str | None = attrs.field(default=None, repr=False)
    bot: bool = False
    origins: tuple[str, ...] = attrs.field(default=(), converter=values.strings)

    _context: Context = attrs.field(init=False, repr=False)
    _spool: Spool = attrs.field(init=False, repr=False)
    #: Oldest first.
    _clients: dict[str, Client] = attrs.field(init=False, factory=dict, repr=False)

    @property
    def url(self) -> str:
        host, port = self._socket.getsockname()[:2] if self._socket else values.host_and_port(self._address)
        return f"ws://{f'[{host}]' if ':' in host else host}:{port}{self.path}"

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self._context = context
        self._spool = Spool(context.state_dir / "uploads")
        async with super().running(context):
            yield

    async def check(self, context: Context) -> list[Finding]:
        findings = await super().check(context)
        if not self.token:
            findings.append(Finding("ok", "There is no token, so only agents can connect."))
        return findings

    async def listen(self, inbox: Inbox) -> None:
        assert self._socket is not None
        server = await serve(
            partial(self._serve, inbox),
            sock=self._socket.dup(),
            process_request=partial(self._admit, inbox),
            create_connection=Connection,
            max_size=MAX_FRAME_BYTES,
            max_queue=4,
            compression=None,
            ping_interval=None,  # Each client pings by itself.
            close_timeout=_CLOSE_TIMEOUT,
            server_header=None,
            logger=_NO_LOG,
        )
        try:
            await anyio.sleep_forever()
        finally:
            server.close()
            for client in self._clients.values():
                client.scope.cancel()
            with anyio.move_on_after(2 * _CLOSE_TIMEOUT, shield=True):
                await server.wait_closed()

    async def send(self, message: Outbound) -> None:
        fields: dict[str, object] = {
            "kind": message.kind,
            "from": message.sender,
            "to": message.recipient or None,
            **address(message.origin),
            "text": message.text,
            "reason": message.reason,
            "id": message.id,
            "chain": message.chain or None,
        }
        if question := message.question:
            asked = {"id": question.id, "from": question.agent, "text": question.text}
            fields["question"] = asked | {"options": question.options}
        for client in self._clients_for(message.origin):
            if await client.deliver(fields, message.attachments):
                return
        raise Unavailable("The client is not connected.")

    async def show_progress(self, progress: Progress) -> None:
        for client in self._clients_for(progress.origin)[:1]:
            if "progress" in client.features:
                fields = {"kind": progress.kind, "from": progress.agent, "text": progress.text or None}
                place = {"turn": progress.turn, "chain": progress.chain, "delegated": progress.delegated}
                client.offer("progress", fields | address(progress.origin) | place)

    async def ask_approval(self, approval: Approval) -> Verdict:
        for client in self._clients_for(approval.origin):
            if isinstance(client, ProgramClient) and "approvals" in client.features:
                fields = {"from": approval.agent, "text": approval.question, "chain": approval.chain}
                terms = {"always": approval.always, "timeout": approval.timeout}
                return await client.ask(approval.id, fields | terms | address(approval.origin))
        return False

    def _clients_for(self, origin: Origin) -> list[Client]:
        """Those that may get this origin's messages: the one that asked, then the most recent."""
        newest_first = reversed(self._clients.values())
        clients: list[Client]
        if origin.channel == "agent":
            agents = (c for c in newest_first if isinstance(c, AgentClient) and c.agent == origin.account)
            clients = [c for c in agents if "calls-only" not in c.features]
        else:
            clients = [c for c in newest_first if isinstance(c, ProgramClient) and origin.peer in c.peers]
        asker = Source.of(origin).connection
        return sorted(clients, key=lambda c: (c.id != asker, -c.peers.get(origin.peer, 0)))

    def _admit(self, inbox: Inbox, connection: ServerConnection, request: Request) -> Response | None:
        refusal = self._refusal(inbox, request)
        if refusal is None:
            return None
        status, text = refusal
        self._context.log.warning("Refused a connection from %s: %s", connection.remote_address[0], text)
        return connection.respond(status, f"{text}\n")

    def _refusal(self, inbox: Inbox, request: Request) -> tuple[HTTPStatus, str] | None:
        # Some client libraries name the server itself as their origin.
        own = [
            f"{scheme}://{host}" for host in request.headers.get_all("Host") for scheme in ("http", "https")
        ]
        if any(origin not in (*self.origins, *own) for origin in request.headers.get_all("Origin")):
            return HTTPStatus.FORBIDDEN, "This Origin is not allowed. Add it to the channel's `origins`."
        if not self._is_own(token := _token(request)) and not (token and inbox.agent_for_token(token)):
            cure = "Pass the channel's `token`, or an agent's, as a bearer header or as ?token=."
            return HTTPStatus.UNAUTHORIZED, f"The token is {'wrong' if token else 'missing'}. {cure}"
        if request.path.partition("?")[0] != self.path:
            return HTTPStatus.NOT_FOUND, f"The channel's path is {self.path}"
        if len(self._clients) >= MAX_CONNECTIONS:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{MAX_CONNECTIONS} connections are open. Try again later."
        try:
            _query(request).id("userId")
            _query(request).features()
        except FrameError as error:
            return HTTPStatus.BAD_REQUEST, str(error)
        return None

    def _is_own(self, token: str) -> bool:
        given, own = (text.encode(errors="backslashreplace") for text in (token, self.token or ""))
        return bool(own) and hmac.compare_digest(given, own)

    async def _serve(self, inbox: Inbox, connection: ServerConnection) -> None:
        assert isinstance(connection, Connection) and connection.request is not None
        token = _token(connection.request)
        client: Client
        if self._is_own(token):
            client = ProgramClient(
                socket=connection,
                context=self._context,
                inbox=inbox,
                bot=self.bot,
                uploads=Uploads(self._spool),
            )
        elif agent := inbox.agent_for_token(token):
            client = AgentClient(
                socket=connection, context=self._context, inbox=inbox, agent=agent, token=token
            )
        else:
            return
        self._clients[client.id] = client
        try:
            await client.serve(_query(connection.request))
        except Exception:
            self._context.log.exception("Connection %s failed", client.id)
        finally:
            del self._clients[client.id]
