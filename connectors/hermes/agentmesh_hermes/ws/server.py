"""Reaching ``hermes serve``: its address, and the two ways to log in."""

from __future__ import annotations

import logging
import ssl
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urlsplit

import anyio
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidHandshake, InvalidStatus

from agentmesh.connector import ConnectorError, Unavailable
from agentmesh_hermes.ws.link import Link

if TYPE_CHECKING:
    import httpx

_TIMEOUT = 20.0
# A session's whole history comes in one frame.
_MAX_FRAME = 64 * 2**20
# At debug level, websockets logs the token and every message.
_WIRE_LOG = logging.getLogger("agentmesh_hermes.ws.wire")
_WIRE_LOG.setLevel(logging.WARNING)


class Misconfigured(ConnectorError):
    """A mistake in the keys, with its cause and its cure apart for ``doctor``."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause} {cure}")
        self.cause, self.cure = cause, cure


def base_url(value: str) -> str:
    """The address as ``ws[s]://host:port[/prefix]``. The error leaves the value out: it may hold a token."""
    try:
        parts = urlsplit(value)
        scheme = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}[parts.scheme]
        valid = parts.hostname and parts.port != 0 and not parts.query and "@" not in parts.netloc
    except (ValueError, KeyError, AttributeError):
        valid = False
    if not valid:
        raise ValueError('expected an address such as "ws://127.0.0.1:9119", with no credentials in it')
    return f"{scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/api/ws')}"


class Server:
    """A Hermes server's address and credentials, from which connections are made."""

    def __init__(
        self, url: str, *, token: str | None, user: str | None, password: str | None, tls_ca: Path | None
    ) -> None:
        self.url = url
        self._token = token
        self._login = {"provider": "basic", "username": user, "password": password}
        self._tls = _tls_context(tls_ca) if url.startswith("wss:") else None
        # Kept between connections, because Hermes allows ten logins a minute.
        self._cookies: httpx.Cookies | None = None
        self._logging_in = anyio.Lock()

    async def dial(self) -> Link:
        """Raises ``Unavailable`` if trying again may help, and ``Misconfigured`` if not."""
        credential = {"token": self._token} if self._token else {"ticket": await self._ticket()}
        try:
            socket = await connect(
                f"{self.url}/api/ws?{urlencode(credential)}",
                ssl=self._tls,
                proxy=None,
                compression=None,
                open_timeout=_TIMEOUT,
                close_timeout=2,
                max_size=_MAX_FRAME,
                logger=_WIRE_LOG,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            if status in (401, 403) and self._token:
                raise Misconfigured(
                    f"Hermes at {self.url} refused the token.",
                    "Set `token` to its HERMES_DASHBOARD_SESSION_TOKEN. "
                    "If it listens beyond 127.0.0.1, use `user` and `password` instead.",
                ) from None
            raise self._unexpected(status) from None
        except (OSError, EOFError, InvalidHandshake) as error:
            raise self._unreachable(error) from None
        link = Link(socket)
        # Later versions refuse every question without this. 0.19 answers with an error, which does no harm.
        await link.post("client.capabilities", server_requests=True)
        return link

    async def version(self) -> str:
        """Empty if the server doesn't say."""
        import httpx

        async with self._http() as client:
            try:
                return str((await client.get("/api/status")).json()["version"])
            except (httpx.HTTPError, ValueError, KeyError, TypeError):
                return ""

    def _http(self) -> httpx.AsyncClient:
        import httpx

        return httpx.AsyncClient(
            base_url="http" + self.url.removeprefix("ws"),
            cookies=self._cookies,
            verify=self._tls or False,  # There is no context only where there is no TLS.
            trust_env=False,
            timeout=_TIMEOUT,
        )

    async def _ticket(self) -> str:
        import httpx

        async with self._logging_in, self._http() as client:
            try:
                response = await client.post("/api/auth/ws-ticket") if self._cookies else None
                if response is None or not response.is_success:
                    await self._log_in(client)
                    response = await client.post("/api/auth/ws-ticket")
            except httpx.HTTPError as error:
                raise self._unreachable(error) from None
            self._cookies = client.cookies
        try:
            return str(response.json()["ticket"])
        except (ValueError, KeyError, TypeError):
            raise self._unexpected(response.status_code) from None

    async def _log_in(self, client: httpx.AsyncClient) -> None:
        client.cookies.clear()
        response = await client.post("/auth/password-login", json=self._login)
        if response.status_code == 401:
            raise Misconfigured(
                f"Hermes at {self.url} refused the user or password.",
                "Use its HERMES_DASHBOARD_BASIC_AUTH_USERNAME and HERMES_DASHBOARD_BASIC_AUTH_PASSWORD.",
            )
        if response.status_code == 404:
            raise Misconfigured(
                f"The server at {self.url} has no password login.",
                "Check `url`. For a Hermes that listens on 127.0.0.1, use `token`.",
            )
        if not response.is_success:
            raise self._unexpected(response.status_code)

    def _unexpected(self, status: int) -> Exception:
        cause = f"The server at {self.url} answered HTTP {status}, and gave no connection."
        if status == 429 or status >= 500:
            return Unavailable(cause)
        return Misconfigured(cause, "Set `url` to the address that `hermes serve` listens on.")

    def _unreachable(self, error: BaseException) -> Exception:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Misconfigured(
                f"The certificate of {self.url} is not trusted: {cause.verify_message}.",
                "Set `tls_ca` to the certificate that signed it.",
            )
        return Unavailable(f"Can't reach `hermes serve` at {self.url}: {str(error) or 'no answer'}.")


def _tls_context(authority: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise Misconfigured(f"Can't use {authority}: {error}.", "Set `tls_ca` to a PEM file.") from None
