"""The values that connectors keep on the bus."""

from __future__ import annotations

from typing import Any, Literal

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.records.codec import encode
from agentmesh.envelope import digest
from agentmesh.errors import Reason, Refused

_LARGEST_VALUE = 500_000
_WRAPPING = 32


@attrs.frozen
class _Value:
    """The record around a stored value."""

    value: Any


class BusStore:
    """The ``Store`` of one session or one connector."""

    def __init__(self, bus: Bus, *scope: str) -> None:
        self._lasting = bus.durable("value", _Value)
        self._expiring = bus.expiring("value", _Value)
        self._scope = digest(*scope)

    async def get(self, key: str, *, expires: Literal["always"] | None = None) -> Any:
        record = None if expires == "always" else await self._lasting.get(self._key(key))
        record = record or await self._expiring.get(self._key(key))
        return record.value if record else None

    async def put(self, key: str, value: Any, *, expires: bool | Literal["always"] = False) -> None:
        # A larger one would spill into the object store, and be gone after `retention`.
        if len(encode(_Value(value))) > _LARGEST_VALUE + _WRAPPING:
            raise Refused(f"A stored value may take {_LARGEST_VALUE} bytes as JSON.", reason=Reason.TOO_LARGE)
        table, other = (self._expiring, self._lasting) if expires else (self._lasting, self._expiring)
        await table.put(self._key(key), _Value(value))
        # Or an older value would hide this one, or come back when it expires.
        if expires != "always" and await other.get(self._key(key)):
            await other.delete(self._key(key))

    async def delete(self, key: str) -> None:
        await self._expiring.delete(self._key(key))
        await self._lasting.delete(self._key(key))

    async def clear(self) -> None:
        await self._lasting.delete(f"{self._scope}.*")

    def _key(self, key: str) -> str:
        return f"{self._scope}.{digest(key)}"
