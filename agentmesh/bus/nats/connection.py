"""A connection to NATS that fails quickly and clearly at first, and never gives up afterwards."""

from __future__ import annotations

import json
import random
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import anyio
from nats import errors
from nats.aio.client import Client

from agentmesh.bus.nats.credentials import client_options
from agentmesh.bus.nats.disk import Disk, EmbeddedSettings
from agentmesh.bus.nats.fast_path import FastClient
from agentmesh.bus.nats.fixes import MendedClient
from agentmesh.bus.nats.versions import OLDEST_CLUSTER, OLDEST_SERVER, Version, parse_version, version_text
from agentmesh.errors import BusError, ConfigError, NotRunning, describe
from agentmesh.redaction import get_logger, redact, register_secret
from agentmesh.settings import NatsSettings

logger = get_logger(__name__)

CONNECT_TIMEOUT = 5.0
#: A link is given up when two pings in a row have had no answer.
PING_INTERVAL = 5.0
_RECONNECT_PAUSE = 0.25
_CLOSE_TIMEOUT = 2.0
_RECONNECT_BUFFER = 8 * 2**20
# JetStream's codes for "not enabled" and "not enabled for this account".
_NO_JETSTREAM = (10076, 10039)


class Connection(MendedClient, FastClient):
    """nats-py's client with our fixes and our shortcuts. Either works without the other."""

    #: Where the server stores, if it is the embedded one and on this machine.
    disk: Disk | None = None
    #: JetStream's limits for the account, as they were at the first connect. Empty if it didn't say.
    account_info: dict[str, Any]

    @property
    def version(self) -> Version:
        """Of the server that it is connected to."""
        return parse_version(self.server_info.get("version", "")) or ()


@asynccontextmanager
async def open_connection(
    settings: NatsSettings, *, name: str, on_reconnect: Callable[[], None] | None = None
) -> AsyncIterator[Connection]:
    """Yields a client that reconnects for ever, with its subscriptions.

    Raises NotRunning if nothing listens, BusError if a server can't be used, and ConfigError
    for settings that can't work with any server.
    """
    client = await _connect_to_any(settings, name, on_reconnect)
    client.disk = settings.disk if isinstance(settings, EmbeddedSettings) else None
    try:
        await _check_server(client)
        yield client
    finally:
        await _close(client)


class _Watcher:
    """The client's callbacks."""

    def __init__(self, client: Client, on_reconnect: Callable[[], None] | None) -> None:
        self.established = False
        self._client = client
        self._on_reconnect = on_reconnect
        self._reported: set[str] = set()

    async def error(self, error: Exception) -> None:
        if not self.established:
            raise error  # No option keeps nats-py from retrying a first connect, but this does.
        if self._client.is_closed or isinstance(error, errors.UnexpectedEOF):
            return
        if self._client.is_connected:
            logger.warning("NATS: %s", describe(error))
        elif (cause := _cause(error)) not in self._reported:
            self._reported.add(cause)  # Once for each outage, not for each attempt.
            logger.warning("Can't reconnect to NATS yet: %s", cause)

    async def disconnected(self) -> None:
        if not self._client.is_closed:
            logger.warning("Lost the connection to NATS; reconnecting")

    async def reconnected(self) -> None:
        logger.info("Reconnected to NATS")
        self._reported.clear()
        if self._on_reconnect is not None:
            self._on_reconnect()


async def _connect_to_any(
    settings: NatsSettings, name: str, on_reconnect: Callable[[], None] | None
) -> Connection:
    if not settings.url:
        raise ConfigError('[nats] url is missing. Expected one such as "nats://127.0.0.1:4222".')
    places = {url: _place(url) for url in settings.url}
    options = client_options(settings) | {"name": name}
    failures: dict[str, Exception] = {}
    for first in random.sample(list(places), len(places)):
        try:
            return await _connect([first, *(url for url in places if url != first)], options, on_reconnect)
        except (OSError, errors.Error) as error:
            failures[first] = error
    lines = (f"Can't connect to NATS at {place}: {_cause(failures[url])}" for url, place in places.items())
    kind = NotRunning if all(map(_is_refusal, failures.values())) else BusError
    raise kind(redact("\n".join(lines)))


async def _connect(
    urls: list[str], options: dict[str, Any], on_reconnect: Callable[[], None] | None
) -> Connection:
    """Tries the first URL, once. The others are for reconnecting."""
    client = Connection()
    watcher = _Watcher(client, on_reconnect)
    try:
        with anyio.fail_after(2 * CONNECT_TIMEOUT):
            await client.connect(
                urls,
                dont_randomize=True,
                connect_timeout=CONNECT_TIMEOUT,  # type: ignore[arg-type]
                reconnect_time_wait=_RECONNECT_PAUSE,  # type: ignore[arg-type]
                ping_interval=PING_INTERVAL,  # type: ignore[arg-type]
                max_reconnect_attempts=-1,
                pending_size=_RECONNECT_BUFFER,
                error_cb=watcher.error,
                disconnected_cb=watcher.disconnected,
                reconnected_cb=watcher.reconnected,
                **options,
            )
        if not client.is_connected:
            raise ConnectionResetError
    except BaseException:
        client.abort()
        await _close(client, timeout=0.1)
        raise
    watcher.established = True
    return client


async def _close(client: Connection, timeout: float = _CLOSE_TIMEOUT) -> None:
    # Cancelled halfway, close() reports success and leaves the socket open.
    with anyio.move_on_after(timeout, shield=True), suppress(OSError, errors.Error):
        await client.close()
    client.abort()


async def _check_server(client: Connection) -> None:
    info = client.server_info
    what, oldest = ("cluster", OLDEST_CLUSTER) if info.get("cluster") else ("server", OLDEST_SERVER)
    if client.version < oldest:
        raise BusError(
            f"The NATS {what} runs version {info.get('version')}, which is too old to keep the mesh's order "
            f"and limits. Upgrade it to {version_text(oldest)} or later."
        )
    client.account_info = {}
    try:
        client.account_info = json.loads((await client.request("$JS.API.INFO", timeout=2)).data)
        missing = client.account_info.get("error", {}).get("err_code") in _NO_JETSTREAM
    except errors.NoRespondersError:
        missing = not (info.get("cluster") and info.get("jetstream"))
    except TimeoutError:
        missing = False  # A cluster answers nothing while it elects a leader.
    if missing:
        raise BusError(
            "The NATS server has no JetStream for this account. "
            "Start it with --jetstream, or enable JetStream for the account."
        )


def _place(url: str) -> str:
    """The host and port, which are safe to show. The rest of a URL may be a secret."""
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        secret = parts.password or parts.username or ""
        register_secret(secret)
        register_secret(unquote(secret))
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    raise ConfigError('[nats] url: expected one such as "nats://127.0.0.1:4222" or "tls://example.org:4222".')


def _is_refusal(error: Exception) -> bool:
    # For a name with several addresses, asyncio joins their errors into one text.
    return isinstance(error, ConnectionRefusedError) or (
        str(error).startswith("Multiple exceptions") and "Connect call failed" in str(error)
    )


def _cause(error: Exception) -> str:
    text = str(error).lower()
    if _is_refusal(error):
        return "nothing listens there. Start the server (`agentmesh up` runs its own), or correct [nats] url."
    if isinstance(error, socket.gaierror):
        return "the host name is unknown. Correct [nats] url."
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its TLS certificate is not trusted ({error.verify_message}). Set [nats] tls_ca to the "
            "certificate of whoever signed it, and use a host name that it lists."
        )
    if isinstance(error, errors.SecureConnWantedError):
        return "it doesn't offer TLS. Give the server a certificate, or take TLS out of [nats]."
    if "authorization" in text or "authentication" in text:
        return "it refused the credentials. Check [nats] token, user and password, nkey or creds."
    if isinstance(error, ssl.SSLError | ConnectionError):
        return (
            f"it broke off the handshake ({describe(error)}). If it wants a TLS client certificate, "
            "set [nats] tls_cert and tls_key."
        )
    if isinstance(error, TimeoutError):
        return "no answer came. Check [nats] url, that a NATS server is there, and any firewall on the way."
    if "info message" in text:
        return "what answered is not a NATS server. Check the port in [nats] url."
    return f"{describe(error)}."
