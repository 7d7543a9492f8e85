"""Names a group's message alike for all of our bots, where the platform gives each its own id for it."""

from __future__ import annotations

import hashlib
import json

_REMEMBERED = 256


class Fingerprints:
    """The maker of one bot's ``Inbound.fingerprint``. Show it a chat's messages in their order."""

    def __init__(self) -> None:
        #: The ids of the messages that look the same.
        self._twins: dict[str, list[str]] = {}

    def of(self, id: str, *traits: str | float | None) -> str:
        """``traits`` are what all bots see alike: the chat, the sender, the time and the words."""
        look = hashlib.sha256(json.dumps(traits).encode()).hexdigest()
        # The same words twice within one tick of the platform's clock are still two messages.
        twins = self._twins.setdefault(look, [])
        if id not in twins:
            twins.append(id)
        if len(self._twins) > _REMEMBERED:
            del self._twins[next(iter(self._twins))]
        return f"{look}:{twins.index(id)}"
