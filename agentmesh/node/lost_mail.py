"""Fails the turns whose messages are gone from the store, since nothing else would end their chains."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import anyio
import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.records.codec import Unreadable, decode
from agentmesh.bus.roll_call import running_turns
from agentmesh.chains.engine import Engine
from agentmesh.envelope import Envelope, Kind, Origin
from agentmesh.errors import Reason
from agentmesh.events import Event
from agentmesh.node.salvage import waiting_mail
from agentmesh.routing import router
from agentmesh.routing.chain import Chain, Entry
from agentmesh.routing.step import MESH

#: For another process that has stored a step and is about to publish it. It outlasts one failed try.
TIME_TO_PUBLISH = 4.0

_RECORD_LOST = "This chain had ended. Its record was lost to damage in the mesh's store (damaged)."


@attrs.frozen
class _Unfinished:
    """A chain that has not ended, and as many of its messages as are known."""

    chain: Chain
    messages: dict[str, Envelope]


async def fail_lost_turns(engine: Engine, *, chains_are_whole: bool) -> tuple[int, set[str]]:
    """Returns how many there were, and those that were spared because they are running."""
    bus, layout = engine.bus, engine.bus.layout
    ids = await _keys(bus, layout.chains, "") | await _keys(bus, layout.events, "message.")
    ended = await _keys(bus, layout.events, "chain_ended.")
    if not chains_are_whole:
        for id in sorted(ended):
            with suppress(Unreadable):
                await _restore_end(bus, id)
    unfinished = [found for id in sorted(ids - ended) if (found := await _unfinished(bus, id))]
    mail = await _mail(bus)
    if any(_lost(each, mail) for each in unfinished):
        await anyio.sleep(TIME_TO_PUBLISH)
        mail = await _mail(bus)

    failed, running, spared = 0, await running_turns(bus), set()
    for each in unfinished:
        lost = _lost(each, mail)
        spared |= running.intersection(lost)
        for id in [id for id in lost if id not in running]:
            failed += await _fail(engine, each.chain.id, id, each.chain.open[id].agent, each.messages.get(id))
    if not chains_are_whole:
        for message in [message for waiting in mail.values() for message in waiting.values()]:
            if message.starts_turn and message.max_turns is None and await _has_no_record(bus, message.chain):
                stand_in = attrs.evolve(message, max_turns=1)
                failed += await _fail(engine, message.chain, message.id, message.recipient, stand_in)
    return failed, spared


def _lost(unfinished: _Unfinished, mail: dict[str, dict[str, Envelope]]) -> list[str]:
    turns, waiting = unfinished.chain.open, mail.get(unfinished.chain.id, {})
    # A turn that was cut off is offered again, and that publishes whatever it had only stored.
    if waiting.keys() - turns.keys():
        return []
    parents = {id: message.parent for id, message in unfinished.messages.items()}
    return [id for id in turns if id not in waiting and parents.get(id) not in waiting]


async def _fail(engine: Engine, chain: str, id: str, agent: str, message: Envelope | None) -> bool:
    why = f"A message for {agent} was lost to damage in the mesh's store (damaged). Send it again."
    text = message.text if message else ""
    fail = partial(router.fail, turn_id=id, reason=Reason.DAMAGED, why=why, ran=False, holding=text)
    step = await engine.advance(chain, fail, known=message)
    return step is not None and step.changed


async def _restore_end(bus: Bus, id: str) -> None:
    """Closes the log of a chain that ended, by its event, so that nothing waits for it or runs it again."""
    head, revision = await bus.chains.head(id)
    if head and head.chain.ended:
        return
    stored = await bus.streams.last(bus.layout.events, bus.layout.events.subject(f"chain_ended.{id}"))
    if stored is None:
        return
    end = decode(Event, stored.data)
    # With an origin that has no chat, nothing of this entry is ever posted.
    chain = Chain(
        id=id,
        origin=attrs.evolve(head.chain.origin, via=None) if head else Origin(),
        salt=id[:24],
        max_hops=0,
        max_turns=0,
        hops_left=0,
        ran=end.count or 0,
        stopped=end.reason if end.status == "stopped" else None,
        failed=end.reason if end.status == "failed" else None,
        replied=end.status == "completed",
        began=end.time - (end.duration or 0),
        updated=end.time,
    )
    notice = Envelope(
        id=f"{chain.salt}-0",
        chain=id,
        kind=Kind.NOTICE,
        sender=MESH,
        recipient="",
        origin=chain.origin,
        time=end.time,
        text=_RECORD_LOST,
        reason=Reason.DAMAGED,
    )
    await bus.chains.append(
        Entry(chain=chain, index=head.index + 1 if head else 0, messages=[notice]), revision
    )


async def _unfinished(bus: Bus, id: str) -> _Unfinished | None:
    # What a newer release wrote is left for it.
    with suppress(Unreadable):
        head, _ = await bus.chains.head(id)
        if head is None:
            request = await _request_from_events(bus, id)
            return _Unfinished(Chain.implied_by(request), {request.id: request}) if request else None
        if not head.chain.ended:
            messages = {m.id: m async for entry, _ in bus.chains.entries(id) for m in entry.messages}
            return _Unfinished(head.chain, messages)
    return None


async def _has_no_record(bus: Bus, chain: str) -> bool:
    with suppress(Unreadable):
        return (await bus.chains.head(chain))[0] is None
    return False


async def _request_from_events(bus: Bus, chain: str) -> Envelope | None:
    """An ``ask`` with no id stores only its request. Its event is then the one trace of it."""
    async with bus.events.read(chain=chain, since=0, last=None, follow=False) as events:
        found = [event async for event in events if event.type == "message"]
    if not found or found[0].id != f"{chain[:24]}-1":
        return None
    event = found[0]
    return Envelope(
        id=event.id,
        chain=chain,
        kind=Kind.REQUEST,
        sender=event.sender,
        recipient=event.recipient,
        origin=Origin(peer=event.sender),
        time=event.time,
        session=event.session,
        hops_left=event.hops_left or 1,
        max_turns=1,
    )


async def _mail(bus: Bus) -> dict[str, dict[str, Envelope]]:
    """The messages that wait for agents and are whole, by chain and id."""
    mail: dict[str, dict[str, Envelope]] = {}
    async for stored in waiting_mail(bus):
        with suppress(Unreadable):
            message = await bus.files.unpack(Envelope, stored.data)
            if message.starts_turn:
                await bus.files.load(message.files)
                mail.setdefault(message.chain, {})[message.id] = message
    return mail


async def _keys(bus: Bus, stream: Stream, start: str) -> set[str]:
    """The last tokens of the subjects that begin so. The server lists 100,000 in one answer."""
    keys: set[str] = set()
    offset = 0
    while True:
        query = {"subjects_filter": stream.subject(start + "*"), "offset": offset}
        page = await bus.streams.api(f"STREAM.INFO.{stream.name}", query)
        subjects = page["state"].get("subjects") or {}
        keys.update(subject.rpartition(".")[2] for subject in subjects)
        offset += len(subjects)
        if not subjects or offset >= page.get("total", 0):
            return keys
