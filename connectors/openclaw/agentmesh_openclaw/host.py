"""Works out from OpenClaw's own files how to reach its gateway, and which bots it runs."""

from __future__ import annotations

import hashlib
import re
import ssl
from contextlib import suppress
from pathlib import Path

import attrs
from websockets.exceptions import InvalidURI
from websockets.uri import parse_uri

from agentmesh import values
from agentmesh.connector import UsageError
from agentmesh.hosts import Host, Secret, short_path
from agentmesh_openclaw.installation import Installation, places

_DEFAULT_PORT = "18789"
_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)

Keys = dict[str, str | list[str]]


def find(place: str | None) -> Host | None:
    """``place`` is a gateway's URL, an openclaw.json, or the folder of one."""
    if place and "://" in place:
        return _host(f"OpenClaw at {_checked(place)}", {"url": place}, _secret("token", None))
    named = values.user_path(place).absolute() if place else None
    claw = Installation(*places(named / "openclaw.json" if named and named.is_dir() else named))
    if not claw.config.exists():
        if place:
            raise UsageError(f"There is no file {claw.config}. Give an openclaw.json, or a ws:// URL.")
        return None
    is_remote = claw.get("gateway", "mode") == "remote"
    keys, secret = _remote(claw) if is_remote else _local(claw)
    agent = claw.default_agent
    if agent is None:
        agent = keys["agent"] = next(iter(claw.agents))
    details = [str(keys["url"]), f"with a {secret.key}" if secret else "with no secret"]
    details += [f"as its agent {keys['agent']}"] if "agent" in keys else []
    host = _host(f"OpenClaw in {short_path(claw.config)}: {', '.join(details)}", keys, secret)
    workspace = None if is_remote else claw.workspace(agent)
    return attrs.evolve(host, options={"workspace": short_path(workspace)}) if workspace else host


def polled_bots() -> dict[str, Path]:
    claw = Installation(*places(None))
    channel = ("channels", "telegram")
    if not claw.config.exists() or claw.get(*channel, "enabled") is False:
        return {}
    accounts = [(*channel, "accounts", name) for name in claw.table(*channel, "accounts")]
    tokens = [_bot_token(claw, *keys) for keys in accounts if claw.get(*keys, "enabled") is not False]
    # This shell may hold the variable for the mesh alone, so it counts only if OpenClaw has the channel.
    variable = claw.own_variable if claw.get(*channel) is None else claw.variable
    tokens.append(_bot_token(claw, *channel) or variable("TELEGRAM_BOT_TOKEN"))
    return {token.strip(): claw.config for token in tokens if token}


def _host(summary: str, keys: Keys, secret: Secret | None) -> Host:
    description = "OpenClaw, a personal assistant"
    return Host(agent="claw", description=description, summary=summary, keys=keys, secret=secret)


def _local(claw: Installation) -> tuple[Keys, Secret | None]:
    port = claw.variable("OPENCLAW_GATEWAY_PORT") or claw.text("gateway", "port") or _DEFAULT_PORT
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
        raise UsageError(f"gateway.port in {claw.config}, or $OPENCLAW_GATEWAY_PORT, is not a port.")
    is_encrypted = claw.get("gateway", "tls", "enabled") is True
    keys: Keys = {"url": f"{'wss' if is_encrypted else 'ws'}://127.0.0.1:{port}"}
    if is_encrypted and (fingerprint := _fingerprint(claw)):
        keys["tls_fingerprint"] = fingerprint
    return keys, _credential(claw, "auth")


def _remote(claw: Installation) -> tuple[Keys, Secret | None]:
    url = claw.text("gateway", "remote", "url")
    if not url:
        raise UsageError(f"{claw.config} is for a remote gateway, but has no gateway.remote.url.")
    keys: Keys = {"url": _checked(url)}
    if url.startswith("wss:") and (fingerprint := claw.text("gateway", "remote", "tlsFingerprint")):
        keys["tls_fingerprint"] = fingerprint
    return keys, _credential(claw, "remote")


def _credential(claw: Installation, table: str) -> Secret | None:
    written = claw.table("gateway", table)
    variables = {kind: claw.variable(f"OPENCLAW_GATEWAY_{kind.upper()}") for kind in ("token", "password")}
    present = [kind for source in (written, variables) for kind in variables if source.get(kind)]
    mode = written.get("mode") or next(iter(present), "token")
    if mode == "none":
        return None
    # Behind a trusted proxy, a client on the same machine gets in by the password.
    kind = "token" if mode == "token" else "password"
    return _secret(kind, claw.text("gateway", table, kind) if written.get(kind) else variables[kind])


def _secret(kind: str, value: str | None) -> Secret:
    return Secret(key=kind, variable=f"OPENCLAW_{kind.upper()}", meaning=f"the gateway {kind}", value=value)


def _fingerprint(claw: Installation) -> str | None:
    """No certificate names 127.0.0.1, so it has to be pinned."""
    path = claw.path("gateway", "tls", "certPath") or claw.state / "gateway" / "tls" / "gateway-cert.pem"
    with suppress(OSError, ValueError):
        if first := _CERTIFICATE.search(path.read_text()):
            return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first[0])).hexdigest()
    return None


def _checked(url: str) -> str:
    with suppress(InvalidURI, ValueError):
        if not ((parts := parse_uri(url)).user_info or parts.query) and url.isprintable():
            return url
    # The value is left out, since it may hold a secret.
    raise UsageError("Expected the gateway's URL, such as ws://127.0.0.1:18789, with no secret in it.")


def _bot_token(claw: Installation, *account: str) -> str | None:
    if file := claw.path(*account, "tokenFile"):
        with suppress(OSError, ValueError):
            return file.read_text()
    return claw.text(*account, "botToken")
