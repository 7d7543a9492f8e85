"""Looks for damage to the store when a node starts, names it, and has it mended."""

from __future__ import annotations

from datetime import datetime

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.embedded.folder import Folder
from agentmesh.bus.nats.layout import Layout, Stream
from agentmesh.chains.engine import Engine
from agentmesh.node import lost_mail, salvage
from agentmesh.redaction import get_logger

log = get_logger("agentmesh")


@attrs.frozen
class _Inspected:
    """The losses that have been dealt with, so that the next start doesn't find them again."""

    #: When the mail stream was made anew.
    mail_made: str = ""
    #: Damaged messages stay in the mail of a server that is not ours.
    unreadable: int = 0


class Inspection:
    """One start's look at the store. Unless it finds damage, it reads no chain."""

    def __init__(self, folder: Folder | None) -> None:
        """``folder`` is the embedded server's. Another server's streams are never rewritten."""
        self._folder = folder
        self._found = _Inspected()
        self._damaged: set[str] = set()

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
        made = await _mail_made_anew(bus)
        unreadable = 0 if mail.name in compared else await _count_unreadable_mail(bus)
        self._found = _Inspected(made, unreadable)
        if made and made != known.mail_made and mail.name not in self._damaged:
            log.error("The stream %s was deleted, with the messages that waited in it.", mail.name)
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
        """Before this node's runners start. Until it has returned, the next start finds the same damage."""
        if self._damaged:
            whole = engine.bus.layout.chains.name not in self._damaged
            if failed := await lost_mail.fail_lost_turns(engine, chains_are_whole=whole):
                log.error("Turns that failed as damaged: %d. Whoever began their chains is told.", failed)
            await engine.bus.durable("inspected", _Inspected).put("mail", self._found)
        if self._folder:
            self._folder.write_comparison({})


async def _mail_made_anew(bus: Bus) -> str:
    """When the mail stream was made, if some chain or event is older."""
    streams, layout = bus.streams, bus.layout
    made: str = (await streams.api(f"STREAM.INFO.{layout.mail.name}"))["created"]
    for stream in (layout.chains, layout.events):
        state = await streams.state(stream)
        if state["messages"] and datetime.fromisoformat(state["first_ts"]) < datetime.fromisoformat(made):
            return made
    return ""


async def _count_unreadable_mail(bus: Bus) -> int:
    """The server counts a damaged message, and passes over it when asked for the next."""
    streams, mail = bus.streams, bus.layout.mail
    before, readable = await streams.state(mail), 0
    async for stored in streams.scan(mail, mail.subject(">")):
        if stored.seq > before["last_seq"]:
            break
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
