"""Which proxy an HTTP or WebSocket client takes. A proxy's URL may hold a password, so no error shows it."""

from __future__ import annotations

import ipaddress
import os
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies

from agentmesh import values
from agentmesh.connector import ConnectorError, register_secret

__all__ = ["a_proxy", "proxy_for", "proxy_variable"]

_SCHEMES = ("http", "https", "socks5", "socks5h")
#: For each scheme of a URL, the NAME of the variables NAME_PROXY that apply. The first that is set wins.
_VARIABLES = {
    "http": ("http", "all"),
    "https": ("https", "all"),
    "ws": ("ws", "socks", "https", "http", "all"),
    "wss": ("wss", "socks", "https", "all"),
}


def proxy_for(url: str) -> str | None:
    """The environment's proxy for ``url``, as httpx and websockets take it for their ``proxy``.

    Raises ``ConnectorError``, which names the variable, if its value can't be used.
    """
    if (kind := _kind(url)) is None:
        return None
    value = getproxies()[kind].strip()
    if kind == "socks":
        # macOS and Windows give their SOCKS proxy with "http://".
        value = value.removeprefix("http://")
    if "://" not in value:
        value = f"{'socks5h' if kind == 'socks' else 'http'}://{value}"
    try:
        return a_proxy(value)
    except ValueError as error:
        raise ConnectorError(
            f"{_name(kind)} can't be used as a proxy: {error}. "
            f"Correct it, or add {urlsplit(url).hostname} to NO_PROXY."
        ) from None


def proxy_variable(url: str) -> str | None:
    """The name of the variable that ``proxy_for`` goes by."""
    kind = _kind(url)
    return kind and _name(kind)


def a_proxy(value: str | None) -> str | None:
    """A converter for the key ``proxy``."""
    if not value:
        return None
    with suppress(ValueError):
        parts = urlsplit(value if isinstance(value, str) and value.isprintable() else "")
        # Desktops write "socks://", which neither httpx nor websockets knows.
        scheme = "socks5" if parts.scheme == "socks" else parts.scheme
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError  # A mark in the password has ended the host, and the user would be taken for it.
        if scheme in _SCHEMES and parts.hostname and parts.port != 0 and " " not in parts.hostname:
            parts.hostname.encode("idna")
            register_secret(unquote(parts.password or ""))
            # Without a port, websockets would try a SOCKS proxy at 80.
            port = ":1080" if scheme.startswith("socks") and parts.port is None else ""
            return f"{scheme}://{parts.netloc.rstrip(':')}{port}"
    schemes = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
    raise ValueError(f"expected a URL that begins with {schemes} or socks://, and then a host and its port")


def _kind(url: str) -> str | None:
    target, proxies = urlsplit(url), getproxies()
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    # A proxy can't reach this machine's loopback, and has no need to see a token.
    if values.is_loopback(url) or any(_covers(entry, target) for entry in exempt):
        return None
    return next((kind for kind in _VARIABLES.get(target.scheme, ()) if proxies.get(kind, "").strip()), None)


def _name(kind: str) -> str:
    lower = f"{kind}_proxy"
    return lower if os.environ.get(lower) else lower.upper()


def _covers(entry: str, target: SplitResult) -> bool:
    """Whether an entry of NO_PROXY names the target. One that makes no sense names nothing."""
    host = target.hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    with suppress(ValueError):
        named = urlsplit(entry if "://" in entry else f"//{entry}")
        port = target.port or (443 if target.scheme in ("https", "wss") else 80)
        if named.hostname and named.port in (None, port) and named.scheme in ("", "all", target.scheme):
            return named.hostname == "*" or f".{host}".endswith(f".{named.hostname.lstrip('*.')}")
    return False
