"""The signed ``connect`` request, and what the gateway's answer to it means. No I/O."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

import attrs

from agentmesh_openclaw.device import Device
from agentmesh_openclaw.frames import Frame, count_at, list_at, text_at, value_at

_CLIENT, _MODE, _ROLE = "gateway-client", "backend", "operator"
# Turns never run with operator.admin: it would make every sender the owner of the OpenClaw host.
_SCOPES = ("operator.read", "operator.write")
QUESTIONS_SCOPE = "operator.questions"
#: Without it, a run can't even ask for an approval.
APPROVALS_SCOPE = "operator.approvals"
#: No lesser scope is shown the approvals of a run that ``agent`` began.
ADMIN_SCOPE = "operator.admin"
#: The code of a refusal to a device that was paired with fewer scopes.
SCOPE_UPGRADE = "scope-upgrade"
_OLDEST_PROTOCOL, _NEWEST_PROTOCOL = 3, 4

_SET_TOKEN = "Set `token` to the gateway's gateway.auth.token."
_SET_PASSWORD = "Set `password` to the gateway's gateway.auth.password."
_SET_SECRET = "Set `token` or `password` to the secret under the gateway's gateway.auth."
_REFUSALS = {
    "AUTH_TOKEN_MISSING": ("wants a token", _SET_TOKEN),
    "AUTH_TOKEN_MISMATCH": ("refused the token", _SET_TOKEN),
    "AUTH_PASSWORD_MISSING": ("wants a password", _SET_PASSWORD),
    "AUTH_PASSWORD_MISMATCH": ("refused the password", _SET_PASSWORD),
    "AUTH_DEVICE_TOKEN_MISMATCH": ("refused the device token", _SET_SECRET),
    "AUTH_SCOPE_MISMATCH": ("refused the scopes of the device token", _SET_SECRET),
    "AUTH_RATE_LIMITED": (
        "has locked this address out after too many wrong secrets",
        "Correct `token` or `password`, then wait five minutes.",
    ),
}


class HandshakeError(Exception):
    """Why there is no connection. With ``heals``, trying again may work with no change on our side."""

    def __init__(self, cause: str, cure: str, *, heals: bool = False, code: str = "") -> None:
        super().__init__(f"{cause} {cure}")
        self.cause = cause
        self.cure = cure
        self.heals = heals
        self.code = code


@attrs.frozen(kw_only=True)
class Hello:
    """What the gateway says of itself. Older releases leave some of it out."""

    protocol: int
    version: str
    #: "" if the gateway has several agents and no default.
    default_agent: str
    has_model: bool
    #: Whether it has questions of its own, and lets us answer them.
    takes_questions: bool
    device_token: str = attrs.field(repr=False)
    tick_seconds: float
    max_frame_bytes: int
    max_image_bytes: int


def connect_params(
    challenge: Frame,
    device: Device,
    auth: Mapping[str, str],
    *,
    version: str,
    platform: str,
    more_scopes: Sequence[str] = (),
) -> Frame:
    scopes, approver = [*_SCOPES, *more_scopes], ADMIN_SCOPE in more_scopes
    # Signing the gateway's own time makes a wrong clock on this machine harmless.
    nonce, signed_at = text_at(challenge, "nonce"), count_at(challenge, "ts")
    token = auth.get("token") or auth.get("deviceToken") or ""
    signed = (
        "v3",
        device.id,
        _CLIENT,
        _MODE,
        _ROLE,
        ",".join(scopes),
        str(signed_at),
        token,
        nonce,
        platform,
    )
    return {
        "minProtocol": _OLDEST_PROTOCOL,
        "maxProtocol": _NEWEST_PROTOCOL,
        "client": {
            "id": _CLIENT,
            "mode": _MODE,
            "version": version,
            "platform": platform,
            "displayName": "agentmesh approvals" if approver else "agentmesh",
        },
        "role": _ROLE,
        "scopes": scopes,
        "caps": ["exec-approvals" if approver else "tool-events"],
        "auth": dict(auth),
        "device": {
            "id": device.id,
            "publicKey": device.public_key,
            # The last field, the device family, is empty.
            "signature": device.sign("|".join((*signed, ""))),
            "signedAt": signed_at,
            "nonce": nonce,
        },
    }


def read_hello(response: Frame) -> Hello:
    """Raises ``HandshakeError`` unless the answer to ``connect`` lets us run turns."""
    if not response.get("ok"):
        raise _refusal(response.get("error"))
    hello = response.get("payload")
    scopes = value_at(hello, "auth", "scopes")
    if scopes is not None and not any(
        scope in list_at(hello, "auth", "scopes") for scope in ("operator.write", ADMIN_SCOPE)
    ):
        raise HandshakeError(
            "The OpenClaw gateway let us in without the scope operator.write, so no turn can run.",
            "Make sure that no proxy adds an Origin header, and look at `openclaw devices list`.",
        )
    defaults = value_at(hello, "snapshot", "sessionDefaults")
    default_agent = text_at(defaults, "defaultAgentId") or "main"
    return Hello(
        protocol=count_at(hello, "protocol"),
        version=text_at(hello, "server", "version"),
        default_agent="" if value_at(defaults, "selectionRequired") else default_agent,
        has_model=value_at(defaults, "modelConfigured") is not False,
        takes_questions=QUESTIONS_SCOPE in list_at(hello, "auth", "scopes")
        and "question.list" in list_at(hello, "features", "methods"),
        device_token=text_at(hello, "auth", "deviceToken"),
        tick_seconds=(count_at(hello, "policy", "tickIntervalMs") or 30_000) / 1000,
        max_frame_bytes=count_at(hello, "policy", "maxPayload") or 25 * 2**20,
        max_image_bytes=count_at(hello, "policy", "attachments", "maxImageBytes") or 6 * 2**20,
    )


def _refusal(error: object) -> HandshakeError:
    code, message = text_at(error, "details", "code"), text_at(error, "message")[:500]
    if code in _REFUSALS:
        cause, cure = _REFUSALS[code]
        return HandshakeError(f"The OpenClaw gateway {cause}.", cure, code=code)
    if code == "PAIRING_REQUIRED":
        request = shlex.quote(text_at(error, "details", "requestId")[:100] or "--latest")
        return HandshakeError(
            "The OpenClaw gateway wants this device paired.",
            f"On its host, run: openclaw devices approve {request}",
            heals=True,
            code=SCOPE_UPGRADE if text_at(error, "details", "reason") == SCOPE_UPGRADE else code,
        )
    if expected := count_at(error, "details", "expectedProtocol"):
        return HandshakeError(
            f"The OpenClaw gateway speaks protocol {expected}, and agentmesh speaks "
            f"{_OLDEST_PROTOCOL} to {_NEWEST_PROTOCOL}.",
            f"Upgrade {'agentmesh' if expected > _NEWEST_PROTOCOL else 'OpenClaw'}.",
        )
    if text_at(error, "code") == "UNAVAILABLE":
        return HandshakeError(
            f"The OpenClaw gateway is not ready ({message}).", "Wait for it to start.", heals=True
        )
    return HandshakeError(
        f"The OpenClaw gateway refused the connection ({message}).", "Its log tells more: `openclaw logs`."
    )
