"""Posts a message as one or more parts, and remembers how far it got."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from agentmesh.connector import Context, Kind, Outbound, Store, Unavailable

__all__ = ["Unanswered", "deliver"]

_Part = TypeVar("_Part")

#: How often a part is sent when no answer says whether it was posted.
_MAX_DOUBTS = 2


class Unanswered(Unavailable):
    """The request left and no answer came, so the platform may have carried it out."""


async def deliver(
    context: Context,
    message: Outbound,
    parts: Sequence[_Part],
    post: Callable[[int, _Part], Awaitable[object]],
    *,
    probe: Callable[[], Awaitable[object]] | None = None,
) -> None:
    """Calls ``post(number, part)`` for each part that no earlier try has posted, on any node.

    ``probe`` is for a platform that can't tell a repeat from a new message. It raises ``Unavailable`` while
    the platform is away. With it, an ``Unanswered`` part is sent only once more.
    """
    key = _key(message.id)
    stored = None if message.first_try else await context.store.get(key, expires="always")
    record = stored or {"parts": 0, "doubts": 0}
    # The mesh notes that a message of its own was shown. A notice may be the connector's, and come again.
    is_noted_by_mesh = message.first_try or message.kind is not Kind.NOTICE
    while (done := record["parts"]) < len(parts):
        if record["doubts"] and probe:
            # The last try must not be spent on an outage.
            await probe()
        try:
            await post(done, parts[done])
            if done + 1 == len(parts) and is_noted_by_mesh:
                return
            record = {"parts": done + 1, "doubts": 0}
        except Unanswered:
            if probe is None:
                raise
            record = {"parts": done, "doubts": record["doubts"] + 1}
            if record["doubts"] == _MAX_DOUBTS:
                context.log.warning(
                    "Part %d of a message of chain %s twice got no answer. It counts as posted.",
                    done + 1,
                    message.chain,
                )
                record = {"parts": done + 1, "doubts": 0}
        await context.store.put(key, record, expires="always")


async def start_over(context: Context, message: Outbound) -> None:
    """Forgets how far the message got, so that its next delivery posts every part."""
    await context.store.delete(_key(message.id))


async def pass_on(message_id: str, refused: Store, taking_over: Store) -> None:
    """Tells the bot that takes a message over how far the other got."""
    key = _key(message_id)
    # After a crash this runs again, when the second bot may be further on.
    record = await refused.get(key, expires="always")
    if record and not await taking_over.get(key, expires="always"):
        await taking_over.put(key, record, expires="always")


def _key(message_id: str) -> str:
    return f"sent:{message_id}"
