"""Who is heard."""

from __future__ import annotations

import logging
from collections.abc import Collection
from functools import lru_cache

from agentmesh.connector import Finding, Inbound, Inbox

__all__ = ["NOBODY", "Gate"]

NOBODY = Finding(
    "warning",
    "`allow` is empty, so the bot hears nobody who has not been invited.",
    "With the mesh running, `agentmesh invite CHANNEL` prints a code to send to the bot.",
)

_LONGEST_ID = 100


class Gate:
    """The check of a sender against ``allow``, the invited and ``allow_bots``. It logs a stranger's id."""

    def __init__(
        self, log: logging.Logger, inbox: Inbox, allow: Collection[str], allow_bots: Collection[str] = ()
    ) -> None:
        self._inbox = inbox
        self._allow = allow
        self._bots = allow_bots
        # A stranger who keeps writing must not fill the log.
        self._warn_once = lru_cache(maxsize=1024)(log.warning)
        if not self.people:
            log.warning("%s %s", NOBODY.message, NOBODY.cure)

    @property
    def people(self) -> list[str]:
        """All who are heard now."""
        return list(dict.fromkeys([*self._allow, *self._inbox.guests()]))

    async def hears(
        self,
        sender: str,
        text: str,
        *,
        bot: bool = False,
        name: str = "",
        group: str | None = None,
        message_id: str | None = None,
    ) -> bool:
        """``admits``, for a message. A stranger's is never heard, but an invitation code in it is used."""
        if not (bot or self._knows(sender)):
            message = Inbound(text=text, peer=sender, name=name, group=group, message_id=message_id)
            if await self._inbox.redeem(message):
                return False
        return self.admits(sender, bot=bot)

    def admits(self, sender: str, *, bot: bool = False) -> bool:
        """The mesh's own bots are never admitted."""
        if sender in self._inbox.own_ids():
            return False
        if sender in self._bots if bot else self._knows(sender):
            return True
        # An id must not pass for a line of the log.
        shown = repr(sender[:_LONGEST_ID])[1:-1]
        if bot:
            return self.refuse(f"Ignored bot {shown}. To hear them, add that id to `allow_bots`.")
        return self.refuse(
            f"Ignored user {shown}. To hear them, add that id to `allow`. Or use `agentmesh invite`."
        )

    def refuse(self, why: str) -> bool:
        """Returns False, for a rule of the platform's own. The log gets each reason once."""
        self._warn_once(why)
        return False

    def _knows(self, person: str) -> bool:
        return person in self._allow or person in self._inbox.guests()
