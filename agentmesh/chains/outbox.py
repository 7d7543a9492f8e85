"""Puts what a chain has for its chat into the chat's mailbox, in the order of the log."""

from __future__ import annotations

import time

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import chat_mailbox
from agentmesh.envelope import Envelope, Kind, Origin
from agentmesh.routing.chain import Entry
from agentmesh.routing.step import MESH

_CHAINS_REMEMBERED = 1024


class Outbox:
    """Posts to chats. A message may be posted twice: the server drops the repeat, or else the channel."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        #: By chain: the last message that we posted in order, and the revision that its entry follows.
        self._posted: dict[str, tuple[str, int]] = {}

    async def post(self, entry: Entry) -> None:
        origin = entry.chain.origin
        for message in _for_chat(entry):
            assert origin.via is not None
            channel = self._bus.roster.directory.voice(message.sender, origin) or origin.via
            await self._bus.mailboxes.post(chat_mailbox(channel, origin.conversation), message)

    async def post_in_order(self, entry: Entry, revision: int) -> None:
        """First posts what came before this entry, whose writer may be slow, or cut off, or dead."""
        if not (messages := _for_chat(entry)):
            return
        chain = entry.chain.id
        last, known = self._posted.get(chain, (None, 0))
        if messages[0].after not in (None, last):
            async for earlier, _ in self._bus.chains.entries(chain, known):
                if earlier.index >= entry.index:
                    break
                await self.post(earlier)
        await self.post(entry)
        self._posted.pop(chain, None)
        if not entry.chain.ended:
            self._posted[chain] = messages[-1].id, revision
            if len(self._posted) > _CHAINS_REMEMBERED:
                del self._posted[next(iter(self._posted))]


async def tell(bus: Bus, origin: Origin, text: str, *, id: str, reason: str | None = None) -> None:
    """Posts a notice that belongs to no chain. The same ``id`` twice is shown once."""
    assert origin.via is not None
    notice = Envelope(
        id=f"{id}-0",
        chain="",
        kind=Kind.NOTICE,
        sender=MESH,
        text=text,
        origin=origin,
        time=time.time(),
        reason=reason,
    )
    await bus.mailboxes.post(chat_mailbox(origin.via, origin.conversation), notice)


def _for_chat(entry: Entry) -> list[Envelope]:
    if entry.chain.origin.via is None:
        return []
    said = [
        m
        for m in entry.messages
        if m.kind in (Kind.REPLY, Kind.NOTICE) and not (m.interim and entry.chain.watched)
    ]
    # The ids end in a number that counts up through the chain.
    return sorted([*said, *entry.mirrored], key=lambda message: int(message.id.rpartition("-")[2]))
