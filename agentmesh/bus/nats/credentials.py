"""Turns the [nats] keys into what the client needs to prove who it is and to trust the server."""

from __future__ import annotations

import re
import ssl
from pathlib import Path
from typing import Any

import nkeys  # type: ignore[import-untyped]

from agentmesh.bus.nats.disk import EmbeddedSettings
from agentmesh.errors import ConfigError
from agentmesh.redaction import register_secret
from agentmesh.settings import NatsSettings

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_CREDS = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+).*BEGIN USER NKEY SEED-+\s+(\S+)", re.DOTALL)


def client_options(settings: NatsSettings) -> dict[str, Any]:
    """Keyword arguments for ``Client.connect``."""
    for secret in (settings.token, settings.password, settings.nkey):
        register_secret(secret or "")
    if (settings.user is None) != (settings.password is None):
        raise ConfigError("[nats] user and password go together. Set both, or neither.")
    if settings.nkey is not None:
        _check_seed(settings.nkey, "nkey")
    if settings.creds is not None:
        # nats-py would search a file without these markers for ever.
        parts = _CREDS.search(_read(settings.creds, "creds"))
        if parts is None:
            raise ConfigError(
                f"[nats] creds: {settings.creds} doesn't hold a user's JWT and seed. "
                "`nsc generate creds` makes such a file."
            )
        register_secret(parts[1])
        register_secret(parts[2])
        _check_seed(parts[2], "creds")
    return {
        "token": settings.token,
        "user": settings.user,
        "password": settings.password,
        "nkeys_seed_str": settings.nkey,
        "user_credentials": settings.creds,
        "tls": _tls_context(settings),
    }


def load_identity(context: ssl.SSLContext, settings: NatsSettings) -> None:
    """Loads ``tls_cert`` and ``tls_key``."""
    if settings.tls_cert is None or settings.tls_key is None:
        raise ConfigError("[nats] tls_cert and tls_key go together. Set both, or neither.")
    _read(settings.tls_cert, "tls_cert")
    _read(settings.tls_key, "tls_key")
    try:
        # With no password given, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"[nats] tls_cert and tls_key: expected a PEM certificate in {settings.tls_cert} "
            f"and its own unencrypted key in {settings.tls_key}."
        ) from None


def _tls_context(settings: NatsSettings) -> ssl.SSLContext | None:
    if not (settings.tls_ca or settings.tls_cert or settings.tls_key):
        return None
    pinned = isinstance(settings, EmbeddedSettings)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = not pinned
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if settings.tls_ca is None:
        context.load_default_certs()
    else:
        trusted = _CERTIFICATE.findall(_read(settings.tls_ca, "tls_ca"))
        try:
            context.load_verify_locations(cadata="\n".join(trusted[:1] if pinned else trusted))
        except (ssl.SSLError, ValueError, TypeError):
            raise ConfigError(f"[nats] tls_ca: expected a PEM certificate in {settings.tls_ca}.") from None
    if settings.tls_cert or settings.tls_key:
        load_identity(context, settings)
    return context


def _check_seed(seed: str, key: str) -> None:
    try:
        nkeys.from_seed(bytearray(seed.strip().encode())).sign(b"")
    except Exception:  # nkeys raises errors of its own, of base64's and of PyNaCl's.
        raise ConfigError(f'[nats] {key}: expected a user\'s seed, which starts with "SU".') from None


def _read(path: Path, key: str) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        raise ConfigError(f"[nats] {key}: can't read {path}: {error.strerror}.") from None
