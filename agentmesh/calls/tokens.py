"""Bearer tokens that say which agent calls, and maybe from which session. Any node can check one."""

from __future__ import annotations

import base64
import hmac
import secrets

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.envelope import digest

_ANY_SESSION = "0"


@attrs.frozen
class _Secret:
    """The stored key that signs the mesh's tokens."""

    key: str = attrs.field(repr=False)


@attrs.frozen
class Bearer:
    """Whom a token stands for."""

    agent: str
    #: The digest of a session key.
    session: str | None


@attrs.frozen
class Tokens:
    """Issues and checks tokens. Equal for all processes of one mesh, and for no others."""

    _key: bytes = attrs.field(repr=False)

    @classmethod
    async def load(cls, bus: Bus) -> Tokens:
        async def created(secret: _Secret | None) -> _Secret | None:
            return None if secret else _Secret(secrets.token_hex(32))

        secret = await bus.durable("secret", _Secret).change("tokens", created)
        assert secret is not None
        return cls(secret.key.encode())

    def issue(self, agent: str, session: str | None = None) -> str:
        return self._signed(self.opening(agent) + (digest(session) if session else _ANY_SESSION))

    @staticmethod
    def opening(agent: str) -> str:
        """How this agent's tokens begin, in any mesh."""
        return f"am1.{base64.urlsafe_b64encode(agent.encode()).decode().rstrip('=')}."

    def for_dashboard(self) -> str:
        return self._signature("dashboard")

    def for_acting(self, reading: str) -> str:
        """The token of the dashboard's link. It is revoked with the one that only reads."""
        return self._signature(f"dashboard acts {reading}")

    def check(self, token: str) -> Bearer | None:
        claim = token.rpartition(".")[0]
        if (
            not token.isascii()
            or claim.count(".") != 2
            or not hmac.compare_digest(token, self._signed(claim))
        ):
            return None
        _, name, session = claim.split(".")
        return Bearer(
            base64.urlsafe_b64decode(name + "===").decode(), None if session == _ANY_SESSION else session
        )

    def _signed(self, claim: str) -> str:
        return f"{claim}.{self._signature(claim)}"

    def _signature(self, claim: str) -> str:
        return hmac.new(self._key, claim.encode(), "sha256").hexdigest()[:40]
