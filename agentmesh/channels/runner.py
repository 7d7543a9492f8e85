"""Runs one channel on one node at a time, and delivers its chats' messages."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial

import anyio
import attrs

from agentmesh.bus.mail.handling import Claim, CutOff, Postponed
from agentmesh.bus.mail.mailboxes import Owner, chat_mailbox
from agentmesh.bus.records.codec import Unreadable
from agentmesh.bus.roll_call import RollCall
from agentmesh.chains import audience
from agentmesh.chains.conversations import Conversations, Line
from agentmesh.channels.desks import Desks
from agentmesh.channels.guests import Guests
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.chat import Outbound
from agentmesh.config.model import Config
from agentmesh.connector import AsksApproval, ChannelConnector, ShowsProgress
from agentmesh.envelope import Envelope, Kind, digest
from agentmesh.errors import BusError, ConnectorError, Reason, Unavailable, describe, innermost
from agentmesh.hosting.context import ConnectorContext
from agentmesh.hosting.runner import Runner
from agentmesh.hosting.services import Services
from agentmesh.hosting.store import BusStore
from agentmesh.hosting.supervisor import Supervisor
from agentmesh.kit.delivery import pass_on
from agentmesh.kit.filenames import in_markdown
from agentmesh.routing import questions
from agentmesh.routing.directory import AgentCard, ChannelCard
from agentmesh.settings import ChannelOptions
from agentmesh.status import ConnectorStatus
from agentmesh.tasks import background, is_cancellation

# A chat can sit out a long rate limit inside `send`, and must not keep the others waiting.
_CHATS_AT_ONCE = 1024
_MOST_TRIES = 3
_MOST_ATTEMPTS = 10
_TIME_FOR_THE_OTHER_BOT = 10.0
# From the step that ends a chain until its last words are on their way out.
_TIME_FOR_LAST_WORDS = 0.5


@attrs.frozen
class _Mark:
    """A record whose only meaning is that it exists."""


def _note_offer(claim: Claim, message: Envelope) -> bool:
    """True only if the chat was never offered this message. Then nothing need be read about it.

    A chain's message keeps its time however often it is posted, so one that is later than all before is new.
    """
    until = claim.offered_until
    claim.offered_until = max(until or time.time(), message.time)
    keeps_its_time = bool(message.chain) and not message.retried
    # In a group, another bot's mailbox may have had it.
    return keeps_its_time and message.origin.group is None and claim.attempt == 1 and 0 < until < message.time


class ChannelRunner(Runner):
    """Runs a channel while this node holds its lease, and stands by while another does."""

    def __init__(
        self,
        services: Services,
        card: ChannelCard,
        connector: ChannelConnector,
        context: ConnectorContext,
        options: ChannelOptions,
        node: str,
    ) -> None:
        super().__init__()
        self._node = node
        self._type = context.config.channels[card.name].type
        self._services = services
        self.connector = connector
        self._context = context
        self._conversations = Conversations(services.bus)
        self._shown = services.bus.expiring("shown", _Mark)
        self._rerouted = services.bus.expiring("rerouted", _Mark)
        self.owner = Owner("channel", card.name)
        self.supervisor = Supervisor(connector, context, services.events)
        # The lease, not the mailboxes' locks, decides which node runs a channel.
        self.reader = services.bus.reader(self.owner, self._deliver, _CHATS_AT_ONCE, lambda: False)
        self._follow_up = options.follow_up
        self._desks = Desks(services.bus, card.channel, context.config.mesh.retention)
        self._guests = Guests(services.bus, card, context.log)
        self._inbox = ChannelInbox(
            services, context.config, card, options, self._desks, self._guests, self.reader.wake
        )
        self.standing_by = False

    async def drain(self, grace: float) -> None:
        await self.reader.settle(grace)
        await self.reader.drain(grace)

    def reconfigure(self, config: Config, card: ChannelCard) -> None:
        """For the keys that every channel takes, which its connector never sees."""
        options = config.channels[card.name].options
        self._context.config, self._follow_up = config, options.follow_up
        self._desks.retention = config.mesh.retention
        self._inbox.reconfigure(config, card)

    async def finish_chains(self, grace: float, *, returns: bool) -> None:
        """Refuses new messages, and waits for the chains that began here, unless they wait for a person."""
        self._inbox.closed = (
            "This channel is restarting. Try again in a moment." if returns else "This channel is closing."
        )
        with anyio.move_on_after(0 if self.standing_by else grace), suppress(BusError, Unreadable):
            # For a message that was being taken in.
            await anyio.sleep(_TIME_FOR_LAST_WORDS)
            while await self._has_chain_at_work():
                await anyio.sleep(_TIME_FOR_LAST_WORDS)
            await anyio.sleep(_TIME_FOR_LAST_WORDS)

    async def _has_chain_at_work(self) -> bool:
        bus = self._services.bus
        for backlog in await bus.mailboxes.backlogs():
            if backlog.owner.role != "agent":
                continue
            mailboxes = f"{backlog.owner.key}.*"
            # Other channels may bring mail faster than it is read here.
            last = await bus.mailboxes.last_seq(mailboxes)
            async for seq, message in bus.mailboxes.messages(mailboxes, backlog.floor):
                if message.origin.via == self.owner.name:
                    entry, _ = await bus.chains.head(message.chain)
                    if entry is None or not (entry.chain.ended or questions.open_in(entry.chain)):
                        return True
                if seq >= last:
                    break
        return False

    def status(self) -> ConnectorStatus:
        name, problem = self.owner.name, None if self.standing_by else self.supervisor.problem
        return ConnectorStatus(
            name=name,
            role="channel",
            type=self._type,
            state="standby" if self.standing_by else "down" if problem else "up",
            problem=problem or "",
        )

    async def _is_gone(self, node: str) -> bool:
        """True only if the server knows that the node has left. One that is merely silent may come back."""
        return await self._services.bus.signals.nobody_serves(f"node.{node}", RollCall())

    async def _run(self) -> None:
        bus, name = self._services.bus, self.owner.name
        self.supervisor.on_up = self.reader.wake

        def stand_by() -> None:
            if not self.standing_by:
                self._context.log.info("%s stands by: another node runs it", name)
            self.standing_by = True
            self.settled.set()

        while True:
            try:
                async with bus.leases.hold(
                    self.owner.key, self._node, is_gone=self._is_gone, on_standby=stand_by
                ):
                    self.standing_by = False
                    await self._serve()
            except BusError as error:
                self._context.log.warning("%s could not start. %s", name, error)
                await anyio.sleep(1)

    async def _serve(self) -> None:
        bus, connector, inbox = self._services.bus, self.connector, self._inbox
        # Until the connector says otherwise, it is the bot that it was last time.
        last = await bus.roster.announced(self.owner.name) or inbox.card
        await inbox.announce(self_id=last.self_id, username=last.username, groups=last.groups)
        async with (
            self._desks.kept_current(),
            self._guests.kept_current(),
            audience.listening(
                bus,
                audience.of(self.owner.name, ""),
                connector.show_progress if isinstance(connector, ShowsProgress) else None,
                connector.ask_approval if isinstance(connector, AsksApproval) else None,
            ),
            background() as tasks,
        ):
            tasks.start_soon(self.supervisor.run, partial(connector.listen, inbox))
            await self.supervisor.tried.wait()
            await tasks.start(self.reader.run)
            self.settled.set()
            await anyio.sleep_forever()

    async def keep_announced(self) -> None:
        if not self.standing_by:
            await self._services.bus.roster.announce(self._inbox.card)

    async def announce_change(self) -> None:
        """After an error, the node's next declaration does it."""
        with suppress(BusError):
            if self._services.engine.directory.channels.get(self.owner.name) != self._inbox.card:
                await self.keep_announced()

    async def _deliver(self, claim: Claim) -> None:
        bus, failed = self._services.bus, self._services.failed
        message = None
        try:
            message = await bus.files.unpack(Envelope, claim.data)
            is_new = _note_offer(claim, message)
            if not is_new and await self._shown.get(digest(message.id)):
                return
            if claim.attempt > _MOST_ATTEMPTS:
                raise Unreadable("Its delivery was cut off again and again.", reason=Reason.CUT_OFF)
            if time.time() - message.time > self._context.config.mesh.retention:
                raise Unreadable("It waited for longer than `retention`.", reason=Reason.EXPIRED)
            with claim.scope:
                await self._send(message, is_new=is_new)
            if claim.scope.cancelled_caught:
                raise CutOff
        except Unreadable as error:
            await failed.set_aside(self.owner, claim, message, error.reason, str(error))
        except ConnectorError as error:
            assert message is not None
            if message.origin.via and message.origin.via != self.owner.name:
                await pass_on(message.id, self._context.store, BusStore(bus, "connector", message.origin.via))
                await bus.mailboxes.post(
                    chat_mailbox(message.origin.via, message.origin.conversation), message
                )
                await self._rerouted.put(digest(message.id), _Mark())
            else:
                await failed.set_aside(self.owner, claim, message, Reason.UNDELIVERABLE, str(error))
        else:
            await self._shown.put(digest(message.id), _Mark())
            if message.origin.group is not None and message.kind is not Kind.NOTICE:
                known_to = (message.sender, *message.recipient.split(", "))
                line = Line(id=message.id, speaker=message.sender, text=message.text, known_to=known_to)
                await self._conversations.note(message.origin, line)

    async def _send(self, message: Envelope, *, is_new: bool) -> None:
        try:
            self.supervisor.require_running()
        except (ConnectorError, Unavailable) as error:
            # A wrong token is mended by a restart, and the chat's messages wait for that.
            if isinstance(error, Unavailable) or message.origin.via == self.owner.name:
                raise Postponed from None
            raise
        await self._let_the_other_bot_finish(message)
        outbound = await self._outbound(message)
        await self._desks.before_showing(message, self._follow_up)
        for tries in range(1, _MOST_TRIES + 1):
            try:
                await self.connector.send(attrs.evolve(outbound, first_try=is_new and tries == 1))
                return
            except (Exception, anyio.get_cancelled_exc_class()) as raised:
                if is_cancellation(raised):
                    raise
                cause = innermost(raised)
                if isinstance(cause, Unavailable):
                    expires = message.time + self._context.config.mesh.retention
                    raise Postponed(message.origin.peer, expires - time.time()) from None
                if isinstance(cause, BusError):
                    raise Postponed from None
                if isinstance(cause, ConnectorError) or tries == _MOST_TRIES:
                    raise ConnectorError(describe(cause)) from None
                self._context.log.warning("%s will try a message again: %s", self.owner.name, describe(cause))
            await anyio.sleep(tries / 2)

    async def _let_the_other_bot_finish(self, message: Envelope) -> None:
        """Each bot has its own queue, yet the group should read a chain in order."""
        origin = message.origin
        if message.after and len(self._services.engine.directory.bots_in(origin.channel, origin.group)) > 1:
            earlier = digest(message.after)
            with anyio.move_on_after(_TIME_FOR_THE_OTHER_BOT):
                # One that fell back to this bot is queued behind us, so waiting for it would not help.
                while not (await self._shown.get(earlier) or await self._rerouted.get(earlier)):
                    await anyio.sleep(0.1)

    async def _outbound(self, message: Envelope) -> Outbound:
        card = self._services.engine.directory.card(message.sender) or AgentCard(name=message.sender)
        is_other = bool(card.display_name) or message.sender != self._inbox.card.agent
        outbound = Outbound(
            id=message.id,
            chain=message.chain,
            kind=message.kind,
            sender=message.sender,
            recipient=message.recipient,
            text=message.text,
            origin=message.origin,
            reason=message.reason,
            labelled=message.kind is not Kind.NOTICE and is_other,
            display_name=card.display_name,
            avatar=card.avatar,
            question=message.question,
        )
        if not message.files:
            return outbound
        if self.connector.traits.files:
            return attrs.evolve(outbound, attachments=await self._services.bus.files.load(message.files))
        names = in_markdown(file.name for file in message.files)
        return attrs.evolve(
            outbound, text=f"{message.text}\n\n(This channel carries no files: {names})".lstrip()
        )
