"""What the channels that are servers share: the key ``listen``, and its socket."""

from __future__ import annotations

import ipaddress
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs

from agentmesh import values
from agentmesh.connector import ChannelConnector, Context, Finding, Unavailable


def listen_key(default: str) -> str:
    """The field for ``_address``. The key is "listen", which is also the name of a method."""
    return attrs.field(default=default, alias="listen", validator=_an_address)


def _an_address(instance: object, field: object, value: str) -> None:
    values.host_and_port(str(value))


@attrs.define(kw_only=True, eq=False)
class ListeningChannel(ChannelConnector):
    """Binds before ``listen`` runs, so that a client which comes early waits and is not refused."""

    _address: str = listen_key("127.0.0.1:0")
    _socket: socket.socket | None = attrs.field(init=False, default=None, repr=False)

    @property
    @abstractmethod
    def url(self) -> str:
        """Where clients connect. While the channel runs, it has the port that was really taken."""

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        with self._bind() as self._socket:
            context.log.info("Listening on %s", self.url)
            try:
                yield
            finally:
                self._socket = None

    async def check(self, context: Context) -> list[Finding]:
        try:
            with self._bind() as probe:
                is_local = ipaddress.ip_address(probe.getsockname()[0]).is_loopback
        except Unavailable as error:
            return [Finding("warning", str(error), "Nothing is wrong if the mesh itself is running.")]
        findings = [Finding("ok", f"Can listen on {self.url}")]
        if not is_local:
            cure = "Listen on 127.0.0.1, behind a proxy that adds TLS."
            findings.append(Finding("warning", "Tokens and messages cross the network in the clear.", cure))
        return findings

    def _bind(self) -> socket.socket:
        host, port = values.host_and_port(self._address)
        try:
            return socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise Unavailable(f"Can't listen on {self._address}: {cause}. Change `listen`.") from None
