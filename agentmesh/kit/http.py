"""An HTTP client for a connector, and what its errors mean to the mesh. URLs may hold secrets."""

from __future__ import annotations

import logging
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx

from agentmesh import values
from agentmesh.connector import Unavailable, redact
from agentmesh.kit.delivery import Unanswered

__all__ = ["a_proxy", "a_url", "cause", "open_client", "reaching"]

_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


@asynccontextmanager
async def open_client(
    url: str, *, proxy: str | None = None, **options: Any
) -> AsyncIterator[httpx.AsyncClient]:
    """A client for the service at ``url``. The options are those of ``httpx.AsyncClient``."""
    # httpx logs the URL of every request.
    logging.getLogger("httpx").addFilter(_hide_secrets)
    client = httpx.AsyncClient(
        proxy=proxy,
        # A proxy from the environment can't reach this machine's loopback, and has no need to see a token.
        trust_env=not values.is_loopback(url),
        # SSL_CERT_FILE counts either way.
        verify=_certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
        **options,
    )
    try:
        yield client
    finally:
        with anyio.CancelScope(shield=True):
            await client.aclose()


@contextmanager
def reaching(away: Callable[[str], str]) -> Iterator[None]:
    """Raises ``Unavailable`` for a request that never left, and ``Unanswered`` for one that may have.

    ``away`` words the error, given its cause.
    """
    try:
        yield
    except (*_NOT_SENT, httpx.InvalidURL) as error:
        raise Unavailable(redact(away(cause(error)))) from None
    except (httpx.HTTPError, TimeoutError) as error:
        raise Unanswered(redact(away(cause(error)))) from None


def cause(error: Exception) -> str:
    """An error of httpx in words, with no secret. Its timeouts have no text."""
    return redact(str(error)) or type(error).__name__


def a_url(value: str) -> str:
    """A converter for a key. Its error does not repeat the value."""
    return _url(value, "https", "http")


def a_proxy(value: str | None) -> str | None:
    """A converter for the key ``proxy``."""
    return _url(value, "http", "https", "socks5", "socks5h") if value else None


def _url(value: str, *schemes: str) -> str:
    try:
        parts = urlsplit(value if isinstance(value, str) else "")
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and value.isprintable():
            return value
    except ValueError:
        pass
    raise ValueError(f"expected a URL that begins with {' or '.join(f'{s}://' for s in schemes)}")


@cache
def _certificates(*places: str | None) -> ssl.SSLContext:
    """Loading them takes a while, so clients share one set for as long as its places stay the same."""
    return httpx.create_ssl_context()


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True
