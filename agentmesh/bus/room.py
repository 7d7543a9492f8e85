"""How much new work the store can take before it meets a limit of the NATS account."""

from __future__ import annotations

import math
from typing import Any

import attrs

from agentmesh.bus.nats.account import Account
from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import Streams
from agentmesh.bus.provisioning import MIB, size_text

# A quarter of each limit, up to this, is kept for the replies and records of work that was accepted.
_MOST_KEPT = 256 * MIB
_RECORD = 1024


@attrs.define
class _Space:
    """One limit, and what is left of it for new work."""

    problem: str
    left: float
    #: The most that one message puts here, besides its record. What is larger goes among the files.
    largest: float

    @classmethod
    def of(cls, problem: str, limit: float, used: int, largest: float) -> _Space:
        return cls(problem, limit - min(limit / 4, _MOST_KEPT) - used, largest)

    def needed(self, size: int) -> int:
        return _RECORD + (size if size <= self.largest else 0)


@attrs.define
class Room:
    """The store as it was measured, less what has been admitted since."""

    #: The bytes that count towards ``max_storage``.
    stored: int = 0
    #: How many are in the mail.
    messages: int = 0
    _spaces: list[_Space] = attrs.Factory(list)

    @classmethod
    async def measure(
        cls, streams: Streams, layout: Layout, account_info: dict[str, Any], inline: int
    ) -> Room:
        """``inline`` is the size of the largest record that is not stored as a file."""
        largest = {layout.mail: inline, layout.chains: inline, layout.files: math.inf}
        room, replicas = cls(), 1
        for stream in (*largest, layout.state, layout.recent):
            info = await streams.api(f"STREAM.INFO.{stream.name}")
            state, limit = info["state"], info["config"]["max_bytes"]
            room.stored += state["bytes"]
            if stream == layout.mail:
                room.messages, replicas = state["messages"], info["config"]["num_replicas"]
            if limit > 0:
                problem = (
                    f"The stream {stream.name} has no room for more (max_bytes = {size_text(limit)}). "
                    "Shorten retention, or raise the NATS account's storage and [mesh] max_storage. "
                    "Then restart."
                )
                room._spaces.append(_Space.of(problem, limit, state["bytes"], largest.get(stream, 0)))
        account = Account.of(account_info, replicas)
        if 0 < account.max_storage < math.inf and not account.max_bytes_required:
            account = Account.of(await streams.api("INFO"), replicas)
            problem = (
                f"The NATS account has no room for more (max_storage = {size_text(account.max_storage)}). "
                "Have it raised, or shorten retention."
            )
            room._spaces.append(_Space.of(problem, account.max_storage, account.stored, math.inf))
        return room

    def problem(self, size: int = 0) -> str:
        """Why a message of this size is not taken, or "" if there is room for it."""
        return next((space.problem for space in self._spaces if space.needed(size) > space.left), "")

    def take(self, size: int, messages: int) -> None:
        self.stored += size
        self.messages += messages
        for space in self._spaces:
            space.left -= space.needed(size)
