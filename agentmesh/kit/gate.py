"""Who is heard."""

from __future__ import annotations

import logging
from collections.abc import Collection
from functools import lru_cache

from agentmesh.connector import Finding, Inbox

__all__ = ["NOBODY", "Gate"]

NOBODY = Finding(
    "warning",
    "`allow` is empty, so the bot hears nobody.",
    "Start the mesh and write to the bot: the log shows your id. Add it to `allow`.",
)

_LONGEST_ID = 100


class Gate:
    """The check of a sender against ``allow`` and ``allow_bots``. It logs a stranger's id for the owner."""

    def __init__(
        self, log: logging.Logger, inbox: Inbox, allow: Collection[str], allow_bots: Collection[str] = ()
    ) -> None:
        self._inbox = inbox
        self._people = allow
        self._bots = allow_bots
        # A stranger who keeps writing must not fill the log.
        self._warn_once = lru_cache(maxsize=1024)(log.warning)

    def admits(self, sender: str, *, bot: bool = False) -> bool:
        """The mesh's own bots are never admitted."""
        if sender in self._inbox.own_ids():
            return False
        kind, key, allowed = ("bot", "allow_bots", self._bots) if bot else ("user", "allow", self._people)
        if sender not in allowed:
            # An id must not pass for a line of the log.
            shown = repr(sender[:_LONGEST_ID])[1:-1]
            return self.refuse(f"Ignored {kind} {shown}. To hear them, add that id to `{key}`.")
        return True

    def refuse(self, why: str) -> bool:
        """Returns False, for a rule of the platform's own. The log gets each reason once."""
        self._warn_once(why)
        return False
