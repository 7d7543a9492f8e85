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
    """The check against ``allow``, the invited, ``allow_bots`` and ``groups``. It logs each id that fails."""

    def __init__(
        self,
        log: logging.Logger,
        inbox: Inbox,
        allow: Collection[str],
        allow_bots: Collection[str] = (),
        groups: Collection[str] = (),
    ) -> None:
        self._inbox = inbox
        self._allow = allow
        self._bots = allow_bots
        self._groups = groups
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
        if group is not None and group not in self._groups:
            return self.refuse(f"Ignored group {_shown(group)}. To hear it, add that id to `groups`.")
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
        if bot:
            return self.refuse(f"Ignored bot {_shown(sender)}. To hear them, add that id to `allow_bots`.")
        return self.refuse(
            f"Ignored user {_shown(sender)}. To hear them, add that id to `allow`. Or use `agentmesh invite`."
        )

    def refuse(self, why: str) -> bool:
        """Returns False, for a rule of the platform's own. The log gets each reason once."""
        self._warn_once(why)
        return False

    def _knows(self, person: str) -> bool:
        return person in self._allow or person in self._inbox.guests()


def _shown(id: str) -> str:
    """An id must not pass for a line of the log."""
    return repr(id[:_LONGEST_ID])[1:-1]
