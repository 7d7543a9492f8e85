"""Fetches a file that a peer names by URL, from the places that the owner has listed and no others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from urllib.parse import unquote

import anyio
import httpx

from agentmesh import values
from agentmesh.connector import MAX_FILE_BYTES, ConnectorError
from agentmesh.kit.downloads import LeftOut, TooLarge, read_at_most
from agentmesh.kit.http import NOT_SENT, a_url, open_client

_TIME_TO_FETCH = 120.0


def a_place(value: str) -> str:
    """A converter for a key."""
    try:
        url = httpx.URL(a_url(value))
    except httpx.InvalidURL:
        raise ValueError("expected a URL that begins with https:// or http://") from None
    if url.userinfo or url.query or url.fragment:
        raise ValueError("expected a URL with no password, query or fragment")
    return value


def places(value: Iterable[str] | str) -> tuple[str, ...]:
    return tuple(map(a_place, values.strings(value)))


def origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def is_within(url: httpx.URL, place: httpx.URL) -> bool:
    # A server may undo escapes twice, and take a backslash or "..;" for a step up.
    steps = unquote(url.path).replace("\\", "/").split("/")
    return (
        origin(url) == origin(place)
        and not url.userinfo
        and f"{url.path}/".startswith(place.path.rstrip("/") + "/")
        and not any(step.partition(";")[0] == ".." for step in steps)
    )


async def fetch(address: str, allowed: Sequence[str], client: httpx.AsyncClient | None = None) -> bytes:
    """Raises ``LeftOut``, whose text the peer may read. A redirect is not followed."""
    try:
        url = httpx.URL(address)
        if not any(is_within(url, httpx.URL(place)) for place in allowed):
            raise LeftOut("its URL is not under `fetch_from`")
        with anyio.fail_after(_TIME_TO_FETCH):
            if client:
                return await _download(client, url)
            async with open_client(address, timeout=None) as client:
                return await _download(client, url)
    except LeftOut:
        raise
    except TooLarge:
        raise LeftOut(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB") from None
    except (httpx.InvalidURL, UnicodeError):
        raise LeftOut("its URL is not valid") from None
    except (*NOT_SENT, httpx.HTTPError, TimeoutError, ConnectorError):
        raise LeftOut("its URL could not be read") from None


async def _download(client: httpx.AsyncClient, url: httpx.URL) -> bytes:
    async with client.stream("GET", url) as response:
        if response.status_code != httpx.codes.OK:
            raise LeftOut(f"its URL gave HTTP {response.status_code}")
        return await read_at_most(response.aiter_bytes(), MAX_FILE_BYTES)
