"""Looks for damage to the store when a node starts, names it, and has it mended."""

from __future__ import annotations

from datetime import datetime

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.embedded.folder import Folder
from agentmesh.bus.nats.bulk import read_on
from agentmesh.bus.nats.layout import Layout, Stream
from agentmesh.bus.roll_call import running_turns
from agentmesh.chains.engine import Engine
from agentmesh.node import lost_mail, salvage
from agentmesh.redaction import get_logger

log = get_logger("agentmesh")

_DELETED = "The stream %s was deleted, with the messages that waited in it."


@attrs.frozen
class _Inspected:
    """The losses that have been dealt with, so that the next start doesn't find them again."""

    #: When the mail stream was made anew.
    mail_made: str = ""
    #: Damaged messages stay in the mail of a server that is not ours.
    unreadable: int = 0


class Inspection:
    """One node's look at the store. Unless it finds damage, it reads no chain."""

    def __init__(self, folder: Folder | None) -> None:
        """``folder`` is the embedded server's. Another server's streams are never rewritten."""
        self._folder = folder
        self._found = _Inspected()
        self._damaged: set[str] = set()
        self._mail_made = ""
        #: Running turns whose messages are gone. If one is cut off, nothing is there to run again.
        self._spared: set[str] = set()

    async def mend_streams(self, bus: Bus) -> None:
        """Before anything else reads or writes them."""
        folder, mail = self._folder, bus.layout.mail
        compared = folder.read_comparison() if folder else {}
        for stream, holding in _holdings(bus.layout).items():
            if folder and (changed := compared.get(stream.name)):
                log.error(
                    "The stream %s is damaged: %s changed or went while the mesh was stopped. It holds %s. "
                    "Keeping what can still be read.",
                    stream.name,
                    folder.path / changed[0] if len(changed) == 1 else f"{len(changed)} files",
                    holding,
                )
                self._damaged.add(stream.name)
                await salvage.rewrite(bus, stream, folder.salvage(stream.name))

        known = await bus.durable("inspected", _Inspected).get("mail") or _Inspected()
        self._mail_made = await _mail_made(bus)
        made = self._mail_made if await _has_records_from_before(bus, self._mail_made) else ""
        unreadable = 0 if mail.name in compared else await _count_unreadable_mail(bus)
        self._found = _Inspected(made, unreadable)
        if made and made != known.mail_made and mail.name not in self._damaged:
            log.error(_DELETED, mail.name)
            self._damaged.add(mail.name)
        if unreadable > known.unreadable:
            log.error("The stream %s is damaged: %d of its messages can't be read.", mail.name, unreadable)
            self._damaged.add(mail.name)
            if folder:
                folder.write_comparison(compared | {mail.name: ["jetstream"]})
                await salvage.rewrite(bus, mail, folder.salvage(mail.name))
                self._found = _Inspected(made)
        if self._damaged:
            await salvage.deliver_again(bus)

    async def end_chains(self, engine: Engine) -> None:
        """Comes before this node's runners start. Until it has returned, a start finds the same damage."""
        if self._damaged:
            whole = engine.bus.layout.chains.name not in self._damaged
            failed, self._spared = await lost_mail.fail_lost_turns(engine, chains_are_whole=whole)
            if failed:
                log.error("Turns that failed as damaged: %d. Whoever began their chains is told.", failed)
            if not self._spared:
                await engine.bus.durable("inspected", _Inspected).put("mail", self._found)
        if self._folder:
            self._folder.write_comparison({})

    async def look_again(self, engine: Engine) -> None:
        """The mail stream can also be deleted under a running mesh."""
        bus = engine.bus
        made = await _mail_made(bus)
        if made != self._mail_made and await _has_records_from_before(bus, made):
            log.error(_DELETED, bus.layout.mail.name)
            self._found, self._damaged = _Inspected(made), {bus.layout.mail.name}
        elif not self._spared or self._spared <= await running_turns(bus):
            return
        await self.end_chains(engine)
        self._mail_made = made


async def _mail_made(bus: Bus) -> str:
    return str((await bus.streams.api(f"STREAM.INFO.{bus.layout.mail.name}"))["created"])


async def _has_records_from_before(bus: Bus, moment: str) -> bool:
    states = [await bus.streams.state(stream) for stream in (bus.layout.chains, bus.layout.events)]
    oldest = [datetime.fromisoformat(state["first_ts"]) for state in states if state["messages"]]
    return any(time < datetime.fromisoformat(moment) for time in oldest)


async def _count_unreadable_mail(bus: Bus) -> int:
    """The server counts a damaged message, and passes over it when asked for the next."""
    streams, mail = bus.streams, bus.layout.mail
    before, readable = await streams.state(mail), 0
    async for _ in read_on(bus.wire, streams, mail, ">", 0, before["last_seq"], with_data=False):
        readable += 1
    # Other nodes may add and trim meanwhile, which can only make this too small.
    after = await streams.state(mail)
    return max(0, int(after["messages"] - (after["last_seq"] - before["last_seq"]) - readable))


def _holdings(layout: Layout) -> dict[Stream, str]:
    """What each stream holds. The mail comes after the state, where its cursors are."""
    return {
        layout.state: "sessions, connectors' own records and the key to agents' tokens",
        layout.roster: "the list of agents and channels",
        layout.recent: "set-aside messages, leases and groups' recent lines",
        layout.chains: "chains and their results",
        layout.files: "attachments and long messages",
        layout.events: "events",
        layout.mail: "waiting messages",
    }
