"""An HTTP client for a connector, and what its errors mean to the mesh. URLs may hold secrets."""

from __future__ import annotations

import logging
import os
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx
from socksio import SOCKSError

from agentmesh.connector import ConnectorError, Unavailable, redact
from agentmesh.kit.delivery import Unanswered
from agentmesh.kit.proxies import proxy_for

__all__ = ["NOT_SENT", "a_url", "cause", "open_client", "reaching", "retry_after"]

#: The errors of a request that never left. httpx lets through that of a proxy which speaks no SOCKS.
NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError, SOCKSError)
_YEAR = 365 * 86400.0
# A query may hold the signature of a download.
_hidden = {r"(?<=\?)\S+"}


@asynccontextmanager
async def open_client(
    url: str, *, proxy: str | None = None, tls_ca: Path | None = None, hide: str | None = None, **options: Any
) -> AsyncIterator[httpx.AsyncClient]:
    """A client for the service at ``url``. The options are those of ``httpx.AsyncClient``.

    ``hide`` is a pattern for the keys in its URLs that are too many to register as secrets.
    Raises ``ConnectorError`` for a proxy variable or a certificate file that can't be used.
    """
    # httpx logs the URL of every request.
    logging.getLogger("httpx").addFilter(_hide_secrets)
    if hide:
        _hidden.add(hide)
    client = httpx.AsyncClient(
        proxy=proxy or proxy_for(url),
        # httpx fails on any proxy variable that it can't read, also on one that doesn't apply.
        trust_env=False,
        verify=_trusted(tls_ca),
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
    except (*NOT_SENT, httpx.InvalidURL) as error:
        raise Unavailable(redact(away(cause(error)))) from None
    except (httpx.HTTPError, TimeoutError) as error:
        raise Unanswered(redact(away(cause(error)))) from None


def cause(error: Exception) -> str:
    """An error of httpx in words, with no secret. Its timeouts have no text."""
    if isinstance(error, SOCKSError):
        return "the proxy does not speak SOCKS5"
    return redact(str(error)) or type(error).__name__


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response's ``Retry-After`` asks for, whether as a number or as a date."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return min(float(value), _YEAR)
    if (then := _moment(value)) is None:
        return None
    # By the server's clock, since ours may differ.
    return min(max(0.0, then - (_moment(headers.get("date", "")) or time.time())), _YEAR)


def _moment(text: str) -> float | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def a_url(value: str) -> str:
    """A converter for a key. Its error does not repeat the value."""
    try:
        parts = urlsplit(value if isinstance(value, str) else "")
        if parts.scheme in ("https", "http") and parts.hostname and parts.port != 0 and value.isprintable():
            return value
    except ValueError:
        pass
    raise ValueError("expected a URL that begins with https:// or http://")


def _trusted(tls_ca: Path | None) -> ssl.SSLContext:
    try:
        if tls_ca:
            return ssl.create_default_context(cafile=tls_ca)
        return _certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    except OSError as error:
        file, setting = (tls_ca, "`tls_ca`") if tls_ca else (os.environ.get("SSL_CERT_FILE"), "SSL_CERT_FILE")
        raise ConnectorError(
            f"{file} can't be read as a certificate ({error.strerror}). Set {setting} to a PEM file."
        ) from None


@cache
def _certificates(*places: str | None) -> ssl.SSLContext:
    """Loading them takes a while, so clients share one set for as long as its places stay the same."""
    return httpx.create_ssl_context()


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = re.sub("|".join(_hidden), "***", redact(record.getMessage())), None
    return True
