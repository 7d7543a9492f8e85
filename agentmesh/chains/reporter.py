"""Makes the events: the one hook that feeds the stored stream, logs and metrics."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.records.codec import to_fields
from agentmesh.envelope import Envelope
from agentmesh.events import Event, EventType
from agentmesh.redaction import get_logger, redact

log = get_logger("agentmesh")

_LONGEST_TEXT = 2000


class Reporter:
    """Makes this process's events, and hands them to its hooks and to the stream."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        #: Called with each event that this process makes.
        self.hooks: list[Callable[[Event], None]] = []

    async def emit(self, event: Event) -> None:
        await self.report(attrs.asdict(event, recurse=False))

    async def about(
        self, type: EventType, message: Envelope, *, with_text: bool = True, **fields: Any
    ) -> None:
        await self.report(
            {
                "type": type,
                "time": time.time(),
                "chain": message.chain,
                "id": message.id,
                "parent": message.parent,
                "kind": message.kind.value,
                "sender": message.sender,
                "recipient": message.recipient,
                "peer": "" if message.recipient else message.origin.peer,
                "session": message.session,
                "hops_left": message.hops_left,
                "text": self._excerpt(message.text) if with_text else "",
                "reason": message.reason,
                **fields,
            }
        )

    async def dropped(self, reason: str, *, text: str = "", **fields: Any) -> None:
        """For a message that has no envelope, or none at hand."""
        await self.report(
            {"type": "dropped", "time": time.time(), "reason": reason, "text": self._excerpt(text), **fields}
        )

    async def report(self, fields: dict[str, Any]) -> None:
        """An event by its fields, which is cheaper where no hook wants the ``Event``."""
        if self.hooks:
            event = Event(**fields)
            for hook in self.hooks:
                try:
                    hook(event)
                except Exception:
                    log.exception("An event hook failed")
        if spent := fields.get("spent"):
            fields = fields | {"spent": to_fields(spent)}
        await self._bus.events.publish(fields)

    def _excerpt(self, text: str) -> str:
        if not self._bus.roster.log_text:
            return ""
        # Redact first: a cut could leave half a secret, which nothing would recognise.
        return redact(text[: 2 * _LONGEST_TEXT])[:_LONGEST_TEXT]
