"""A turn's memory, which waits out an outage so that the agent never has to deal with one."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import attrs

from agentmesh.chains.outages import outlasting
from agentmesh.turn import Store


@attrs.frozen
class PatientStore:
    """A store that raises no error of the bus."""

    _store: Store

    async def get(self, key: str, *, expires: Literal["always"] | None = None) -> Any:
        return await outlasting(partial(self._store.get, key, expires=expires))

    async def put(self, key: str, value: Any, *, expires: bool | Literal["always"] = False) -> None:
        await outlasting(partial(self._store.put, key, value, expires=expires))

    async def delete(self, key: str) -> None:
        await outlasting(partial(self._store.delete, key))
