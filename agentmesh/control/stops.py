"""Finds the chains that are still open, and ends them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.bus.mail.search import candidates
from agentmesh.bus.records.codec import Unreadable
from agentmesh.chains.engine import Engine
from agentmesh.envelope import Envelope, Origin
from agentmesh.routing import router
from agentmesh.routing.chain import Chain
from agentmesh.routing.step import Step, session_of


class Stops:
    """Stops chains. Every open one has a message in some mailbox, so the mail is the index."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: The messages whose turns run in this process.
        self.running_here: Callable[[], Iterable[Envelope]] = tuple
        self._mailboxes = engine.bus.mailboxes

    async def unrecorded(self, chain: str) -> Envelope | None:
        """The first message of a chain that has no record yet."""
        bus, id = self._engine.bus, f"{chain[:24]}-1"
        for mailbox, seq in await candidates(bus.wire, bus.streams, bus.layout.mail, "agent.>", id):
            async for _, message in self._mailboxes.messages(mailbox, seq - 1):
                if message.chain == chain:
                    return message
                break
        return None

    async def change(self, chain: str, apply: Callable[[Step], object]) -> Step | None:
        """Takes a step, also in a chain that has no record yet. None if there is no such chain."""

        async def take() -> Step | None:
            step = await self._engine.advance(chain, apply)
            return step or await self._engine.advance(chain, apply, known=await self.unrecorded(chain))

        return await self._engine.bus.to_the_end(take)

    async def chain(self, chain: str, by: Origin | None = None) -> int | None:
        """1 if it was open, 0 if it had ended, None if there is no such chain."""
        step = await self.change(chain, partial(router.stop, by=by))
        await self._follow_up(step)
        return None if step is None else int(step.changed)

    async def conversation(self, origin: Origin) -> int:
        return await self._stop_all(await self._mail_of(origin), by=origin)

    async def open_in(self, origin: Origin) -> list[Chain]:
        """The conversation's open chains, in the order in which to stop them."""
        chains = []
        for id, message in _newest_first(await self._mail_of(origin)).items():
            with suppress(Unreadable):
                entry, _ = await self._engine.bus.chains.head(id)
                if not (chain := entry.chain if entry else Chain.implied_by(message)).ended:
                    chains.append(chain)
        return chains

    async def _mail_of(self, origin: Origin) -> list[tuple[int, Envelope]]:
        directory = self._engine.directory
        sessions = [(card.name, session_of(card, origin, directory)) for card in directory.agents.values()]
        # A reload may have removed a running turn's agent, or given the conversation another session.
        sessions += [
            (message.recipient, message.session)
            for message in self.running_here()
            if message.origin.conversation == origin.conversation
        ]
        mailboxes = [agent_mailbox(agent, session) for agent, session in dict.fromkeys(sessions)]
        # All cursors are read before any mail, so a chain that changes mailbox meanwhile is still seen.
        cursors = [await self._mailboxes.cursors.get(mailbox) for mailbox in mailboxes]
        return [
            (seq, message)
            for mailbox, cursor in zip(mailboxes, cursors, strict=True)
            async for seq, message in self._mailboxes.messages(mailbox, cursor.done if cursor else 0)
            if message.origin.conversation == origin.conversation
        ]

    async def everything(self) -> int:
        return await self._stop_all(await self._all_mail())

    async def begun_by(self, channel: str, peers: Collection[str]) -> int:
        mail = await self._all_mail()
        return await self._stop_all(
            [
                (seq, m)
                for seq, m in mail
                if m.origin.via == channel and m.origin.peer in peers and m.origin.person
            ]
        )

    async def _all_mail(self) -> list[tuple[int, Envelope]]:
        floors = await self._mailboxes.agents_floors(self._engine.directory.agents)
        after = min(floors.values(), default=0)
        return [found async for found in self._mailboxes.messages("agent.>", after)]

    async def _stop_all(self, found: list[tuple[int, Envelope]], by: Origin | None = None) -> int:
        stopped = 0
        for chain, message in _newest_first(found).items():
            with suppress(Unreadable):
                step = await self._engine.advance_surely(chain, partial(router.stop, by=by), known=message)
                stopped += step is not None and step.changed
                await self._follow_up(step)
        return stopped

    async def _follow_up(self, step: Step | None) -> None:
        if step is None:
            return
        if step.chain.stopped and not step.changed:
            # This may be the repeat of a stop that was stored, and got no further.
            await self._engine.recover(step.chain.id)
        # A post begins a chain in another chat, and is charged to its turn's chain under that chain's id.
        for borrower in step.chain.lent:
            await self._engine.advance_surely(borrower, router.stop)


def _newest_first(found: list[tuple[int, Envelope]]) -> dict[str, Envelope]:
    """By chain. Stopping a running turn lets the one behind it start, so that one is stopped before."""
    return {message.chain: message for _, message in sorted(found, key=lambda pair: -pair[0])}
