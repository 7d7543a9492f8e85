"""The allowed groups. One that becomes a supergroup gets a new id; the mesh goes on seeing the old one."""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.connector import Context
from agentmesh_telegram.api import Json

_KEY = "migrations"


class Groups:
    """The allowed groups, and the ids that they have moved to."""

    def __init__(self, allowed: Sequence[str], context: Context) -> None:
        self.allowed = allowed
        self._context = context
        self._moved: dict[str, int] = {}

    async def load(self) -> None:
        self._moved = await self._context.store.get(_KEY) or {}

    def known_as(self, chat_id: int) -> str | None:
        """The id under which this group is allowed, if it is."""
        names = [old for old, new in self._moved.items() if new == chat_id] + [str(chat_id)]
        return next((name for name in names if name in self.allowed), None)

    def current(self, chat_id: int) -> int:
        return self._moved.get(str(chat_id), chat_id)

    async def follow(self, message: Json) -> bool:
        """Takes note of a message that tells of a migration, and returns whether it does."""
        chat_id = int(message["chat"]["id"])
        old = int(message.get("migrate_from_chat_id", chat_id))
        tells = "migrate_to_chat_id" in message or "migrate_from_chat_id" in message
        if tells and self.known_as(old):
            await self.migrate(old, int(message.get("migrate_to_chat_id", chat_id)))
        return tells

    async def migrate(self, old: int, new: int) -> None:
        if self.current(old) != new:
            moved = {**self._moved, str(old): new}
            await self._context.store.put(_KEY, moved)
            self._moved = moved
            self._context.log.info("Group %s is now the supergroup %s. Nothing needs changing.", old, new)
