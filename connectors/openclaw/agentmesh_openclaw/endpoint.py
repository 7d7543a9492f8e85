"""Where a gateway is and how to get in: the socket, TLS, and the choice of credentials."""

from __future__ import annotations

import hashlib
import json
import logging
import ssl
import sys
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import attrs
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from agentmesh import values
from agentmesh.kit.proxies import proxy_for
from agentmesh_openclaw.connection import Connection, hang_up
from agentmesh_openclaw.device import Device
from agentmesh_openclaw.frames import decode
from agentmesh_openclaw.handshake import (
    QUESTIONS_SCOPE,
    SCOPE_UPGRADE,
    HandshakeError,
    Hello,
    connect_params,
    read_hello,
)

_HANDSHAKE_SECONDS = 30
# The gateway buffers no more than this for one client.
_MAX_INCOMING_BYTES = 50 * 2**20
_WRONG_SECRET = ("AUTH_TOKEN_MISMATCH", "AUTH_PASSWORD_MISMATCH")
_WRONG_DEVICE_TOKEN = ("AUTH_DEVICE_TOKEN_MISMATCH", "AUTH_SCOPE_MISMATCH")

# At debug level the library logs frames, and those hold the secret and other people's messages.
_SOCKET_LOG = logging.getLogger("agentmesh_openclaw.socket")
_SOCKET_LOG.setLevel(logging.WARNING)


@attrs.define(kw_only=True)
class Endpoint:
    """A gateway's address, and all that it takes to be let in there."""

    url: str
    device: Device
    #: ``{"token": …}``, ``{"password": …}`` or nothing.
    secret: dict[str, str] = attrs.field(repr=False)
    tls_ca: Path | None
    tls_fingerprint: str | None
    #: What it needs beyond reading and writing.
    more_scopes: tuple[str, ...] = ()
    #: Set when the secret was refused and the device token got us in.
    stale_secret: HandshakeError | None = attrs.field(default=None, init=False)
    #: Set when we got in only without the scope for questions.
    no_questions: HandshakeError | None = attrs.field(default=None, init=False)

    @property
    def is_loopback(self) -> bool:
        return values.is_loopback(self.url)

    @property
    def is_encrypted(self) -> bool:
        return urlsplit(self.url).scheme == "wss"

    async def connect(self) -> Connection:
        """Tries the secret, then the device token. Raises ``HandshakeError``."""
        device_token = self.device.token(self.url)
        refusal = None
        if self.secret or not device_token:
            try:
                return await self._connect_with(self.secret)
            except HandshakeError as error:
                if not device_token or error.code not in _WRONG_SECRET:
                    raise
                refusal = error
        try:
            connection = await self._connect_with({"deviceToken": device_token})
        except HandshakeError as error:
            if error.code in _WRONG_DEVICE_TOKEN:
                self.device.drop_token(self.url)
            if refusal is None or error.heals:
                raise
            raise refusal from None
        self.stale_secret = refusal
        return connection

    async def _connect_with(self, auth: dict[str, str]) -> Connection:
        self.no_questions = None
        if self.more_scopes:
            # These need a new pairing anyway, and a second request would replace the one that waits.
            return await self._open(auth, (*self.more_scopes, QUESTIONS_SCOPE))
        try:
            return await self._open(auth, (QUESTIONS_SCOPE,))
        except HandshakeError as error:
            if error.code not in (SCOPE_UPGRADE, "AUTH_SCOPE_MISMATCH"):
                raise
            self.no_questions = error
        # A device that was paired without that scope keeps what it was granted.
        return await self._open(auth, ())

    async def _open(self, auth: dict[str, str], scopes: tuple[str, ...]) -> Connection:
        try:
            with anyio.fail_after(_HANDSHAKE_SECONDS):
                socket = await connect(
                    self.url,
                    ssl=self._tls_context(),
                    proxy=proxy_for(self.url),
                    open_timeout=None,
                    ping_interval=None,  # The gateway's ticks show that it is alive.
                    max_size=_MAX_INCOMING_BYTES,
                    logger=_SOCKET_LOG,
                )
                try:
                    self._check_fingerprint(socket)
                    return Connection(socket, await self._shake_hands(socket, auth, scopes))
                except BaseException:
                    await hang_up(socket)
                    raise
        except (OSError, EOFError, WebSocketException) as error:
            raise self._explain(error) from error

    async def _shake_hands(
        self, socket: ClientConnection, auth: dict[str, str], scopes: tuple[str, ...]
    ) -> Hello:
        first = decode(await socket.recv())
        if first.get("event") != "connect.challenge":
            raise HandshakeError(f"The server at {self.url} is not an OpenClaw gateway.", "Correct `url`.")
        params = connect_params(
            first.get("payload", {}),
            self.device,
            auth,
            version=version("agentmesh"),
            platform=sys.platform,
            more_scopes=scopes,
        )
        await socket.send(json.dumps({"type": "req", "id": "0", "method": "connect", "params": params}))
        while (response := decode(await socket.recv())).get("type") != "res":
            pass
        hello = read_hello(response)
        if hello.device_token:
            self.device.keep_token(self.url, hello.device_token)
        return hello

    def _tls_context(self) -> ssl.SSLContext | None:
        if not self.is_encrypted:
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
        except OSError as error:
            raise HandshakeError(
                f"{self.tls_ca} can't be read as a certificate ({error.strerror}).",
                "Set `tls_ca` to a PEM file.",
            ) from error
        if self.tls_fingerprint:
            # The certificate that OpenClaw makes for itself names no host, so it can only be pinned.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _check_fingerprint(self, socket: ClientConnection) -> None:
        if self.tls_fingerprint:
            certificate = socket.transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
            if (found := hashlib.sha256(certificate).hexdigest()) != self.tls_fingerprint:
                raise HandshakeError(
                    f"The certificate at {self.url} has another fingerprint: {found}.",
                    "If the gateway's certificate was replaced, update `tls_fingerprint`.",
                )

    def _explain(self, error: Exception) -> HandshakeError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return HandshakeError(
                f"The certificate at {self.url} is not trusted ({error.verify_message}).",
                "Set `tls_ca`, or `tls_fingerprint` for a certificate that OpenClaw made itself.",
            )
        if isinstance(error, InvalidStatus) and (status := error.response.status_code) in (401, 403, 404):
            return HandshakeError(
                f"The server at {self.url} answered HTTP {status}.",
                "Check `url`. A proxy in front of the gateway must be in its gateway.trustedProxies.",
            )
        return HandshakeError(
            f"No OpenClaw gateway answers at {self.url} ({str(error) or type(error).__name__}).",
            "Start it with `openclaw gateway run`, or correct `url` (wss:// if it uses TLS).",
            heals=True,
        )
