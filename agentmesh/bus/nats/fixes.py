"""nats-py's client, mended where a long-lived node would lose its connection for good.

For each fix, test_fixes.py shows the fault in plain nats-py, and so fails once the fix can go.
"""

from __future__ import annotations

import asyncio
import time
from typing import Any
from urllib.parse import unquote

from nats import errors
from nats.aio.client import Client, Srv

# "NATS/1.0\r\n" before the headers and "\r\n" after them; ": " and "\r\n" in each.
_HEADER_FRAME = 12
_HEADER_LINE = 4


class MendedClient(Client):
    """A client that comes back from every outage, and whose ``flush`` and size limit are exact."""

    @property
    def server_info(self) -> dict[str, Any]:
        """The server's greeting, of which the base shows only the version."""
        return self._server_info

    def abort(self) -> None:
        """Drops the socket. Closing it politely waits for a peer that may never answer."""
        writer = getattr(self._transport, "_io_writer", None)
        if writer is not None and writer.transport is not None:
            writer.transport.abort()

    async def close(self) -> None:
        # The base would fail to send what is buffered, and then leave the subscriptions' tasks running.
        if not self.is_connected:
            self._pending, self._pending_data_size = [], 0
        await super().close()

    async def _connect_to_server(self, s: Srv) -> None:
        await super()._connect_to_server(s)
        # On Python 3.13, writelines raises TypeError once the socket is lost, where write does nothing.
        transport: Any = self._transport
        transport.writelines = lambda parts: transport.write(b"".join(parts))

    def _setup_server_pool(self, connect_url: list[str]) -> None:
        # The base sends a URL's credentials still percent-encoded.
        super()._setup_server_pool(connect_url)
        for server in self._server_pool:
            if server.url_credentials is not None:
                user, password = server.url_credentials
                server.url_credentials = unquote(user), password and unquote(password)

    async def _process_connect_init(self) -> None:
        # A garbled greeting, such as a captive portal's, raises errors that would end the reconnecting.
        try:
            await super()._process_connect_init()
        except OSError:
            raise  # A certificate error is a ValueError too.
        except (ValueError, AttributeError) as error:
            raise errors.Error("unreadable INFO message") from error

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own max_payload comes only after the greeting, and the base takes no notice of it.
        if info.get("max_payload", 0) > 0:
            self._max_payload = info["max_payload"]
        await super()._process_info(info, initial_connection)

    async def _attempt_reconnect(self) -> None:
        # The base first waits for the old socket to send what it holds, which a stalled one never does.
        self.abort()
        await super()._attempt_reconnect()

    async def _process_err(self, err_msg: str) -> None:
        # The base closes the client for good. If the error is fatal the server hangs up, and that
        # leads to an ordinary reconnect, which restores the subscriptions.
        if self._current_server is not None:
            self._current_server.last_attempt = time.monotonic()  # Paces an error that repeats.
        await self._error_cb(errors.Error(f"the server says {err_msg}"))

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        # The base writes PING ahead of buffered commands, so that flush() proves nothing about them.
        # It then queues for the flusher, where a stalled link would block the check for stalled links.
        self._pongs.append(future or asyncio.Future())
        if self.is_connected and self._transport is not None:
            self._transport.writelines([*self._pending, b"PING\r\n"])
            self._pending, self._pending_data_size = [], 0

    async def _send_publish(
        self, subject: str, reply: str, payload: bytes, payload_size: int, headers: dict[str, Any] | None
    ) -> None:
        # The server counts headers too, and hangs up on a message that is over its limit.
        if headers:
            size = sum(len(f"{name}{value}".encode()) + _HEADER_LINE for name, value in headers.items())
            if payload_size + size + _HEADER_FRAME > self.max_payload:
                raise errors.MaxPayloadError
        await super()._send_publish(subject, reply, payload, payload_size, headers)
