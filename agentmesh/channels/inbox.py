"""Takes a channel's messages in: each is a code, a command or an answer, or else begins a chain."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs

from agentmesh import values
from agentmesh.calls.sources import call_digest, locate
from agentmesh.chains.admission import clean
from agentmesh.chains.conversations import Conversations, Line
from agentmesh.chains.intake import Opening, chain_id
from agentmesh.chains.outbox import tell
from agentmesh.channels import recipients
from agentmesh.channels.answers import take_as_answer
from agentmesh.channels.desks import Desks
from agentmesh.channels.guests import NOT_NEEDED, WELCOME, Guests
from agentmesh.channels.once import Once
from agentmesh.chat import Inbound
from agentmesh.config.model import Config
from agentmesh.envelope import MAX_ID_LENGTH, Kind, Origin, Question, digest
from agentmesh.errors import Reason, Refused, UnknownAgent
from agentmesh.hosting.services import Services
from agentmesh.routing.addressing import Addressed, Command, parse_command
from agentmesh.routing.directory import ChannelCard
from agentmesh.routing.limits import Allowance
from agentmesh.routing.prompt import label
from agentmesh.routing.text.codes import hash_in, without_codes
from agentmesh.settings import ChannelOptions


def current_minute() -> int:
    return int(time.time() // 60)


def _request_id(message: Inbound, origin: Origin) -> str:
    return digest(origin.conversation, message.peer, None, message.id)


def _fit_for_agents(message: Inbound) -> Inbound:
    text, quoted = (without_codes(clean(each)) for each in (message.text, message.quoted))
    return attrs.evolve(message, text=text, quoted=quoted)


class ChannelInbox:
    """The mesh's ``Inbox`` for one channel."""

    def __init__(
        self,
        services: Services,
        config: Config,
        card: ChannelCard,
        options: ChannelOptions,
        desks: Desks,
        guests: Guests,
        wake: Callable[[str | None], None],
    ) -> None:
        self._services = services
        self._config = config
        self._options = options
        self._desks = desks
        self._guests = guests
        self._conversations = Conversations(services.bus)
        self._once = Once(services, desks)
        self._minute = 0
        self._counts: dict[str, int] = {}
        self.card = card
        self._wake = wake
        #: Why it begins no more chains, once a reload is ending the channel.
        self.closed = ""

    def reconfigure(self, config: Config, card: ChannelCard) -> None:
        self._config, self._options = config, config.channels[card.name].options
        self.card = attrs.evolve(self.card, agent=card.agent, may_call=card.may_call, mirror=card.mirror)

    def wake(self, peer: str | None = None) -> None:
        self._wake(None if peer is None else values.an_id(peer))

    def guests(self) -> Collection[str]:
        return self._guests.ids

    def expects_guests(self) -> bool:
        return self._guests.are_expected

    async def redeem(self, message: Inbound) -> bool:
        is_person = not message.bot and message.peer not in self.own_ids()
        if not (self.card.invitations and is_person and (code := hash_in(message.text))):
            return False
        if answer := await self._guests.redeem(self._origin(message), code):
            await self._tell_of_code(message, code, answer)
        return True

    async def _takes_code(self, message: Inbound) -> bool:
        """Of someone who is allowed. In a group it is only hidden, since it may be meant for another."""
        if not self.card.invitations or message.bot or not (code := hash_in(clean(message.text))):
            return False
        is_own = self._guests.came_by(message.peer, code)
        if is_taken := is_own or message.group is None:
            await self._count(_fit_for_agents(message))
            await self._tell_of_code(message, code, WELCOME if is_own else NOT_NEEDED)
        return is_taken

    async def _tell_of_code(self, message: Inbound, code: str, text: str) -> None:
        """Once, however often the code is delivered."""
        id = digest(self.card.name, message.peer, code, text)
        await tell(self._services.bus, self._origin(message), self.card.as_typed(text), id=id)

    async def submit(self, message: Inbound) -> str | None:
        as_sent, message = message, _fit_for_agents(message)
        origin = self._origin(message)
        # Our bots in one group may all see the message. With a shared id, their submissions are one.
        id = digest(
            origin.conversation, message.peer, None if message.shared_id else self.card.name, message.id
        )
        id = id if message.id is not None else secrets.token_hex(16)
        # What only one of them may act on.
        common_id = (
            digest(origin.conversation, message.peer, message.fingerprint) if message.fingerprint else id
        )
        try:
            if message.peer in self.own_ids():
                await self._drop(Reason.OWN_MESSAGE, message)
            elif self._guests.was_removed(message.peer):
                await self._drop(Reason.NOT_ALLOWED, message)
            elif message.text != as_sent.text and await self._takes_code(as_sent):
                return None
            elif not (message.bot or message.answer_only) and (
                command := parse_command(message.text, self._services.engine.directory)
            ):
                await self._command(command, message, origin, common_id)
            elif not await take_as_answer(self._services.guidance, self._desks, message, origin, common_id):
                return await self._route(message, origin, id)
        except (Refused, UnknownAgent) as refusal:
            # Once for each minute and cause: a flood, or a bot, must not be answered with another.
            once = digest(origin.conversation, message.peer, refusal.reason, current_minute())
            repeats = message.bot or refusal.reason in (
                Reason.RATE_LIMITED,
                Reason.BACKLOG_FULL,
                Reason.STORAGE_FULL,
            )
            seen_by_all = message.shared_id or message.fingerprint
            if (
                repeats
                or not seen_by_all
                or await self._once.is_first(self.card, digest("refusal", common_id))
            ):
                await tell(
                    self._services.bus,
                    origin,
                    str(refusal),
                    id=once if repeats else id,
                    reason=refusal.reason,
                )
        return None

    async def begin(
        self,
        message: Inbound,
        *,
        allowance: Allowance | None = None,
        admitted: bool = False,
    ) -> str:
        """For an API, whose message is neither a command nor an answer, and whose refusal is raised.

        ``allowance`` can only lower the limits. One that is ``admitted`` has been counted already.
        """
        message = _fit_for_agents(message)
        origin = self._origin(message)
        id = secrets.token_hex(16) if message.id is None else _request_id(message, origin)
        chain = await self._route(message, origin, id, allowance, admitted)
        if chain is None:
            raise Refused("No hops are left for a message from a bot.", reason=Reason.MAX_HOPS)
        return chain

    async def admit(self, message: Inbound) -> Origin:
        """For an API that runs a command or fetches files itself: counts it against ``max_per_minute``."""
        await self._count(message)
        return self._origin(message)

    def chain_of(self, message: Inbound) -> str:
        """The id that ``begin`` gives a message which has an ``id``."""
        origin = self._origin(message)
        return chain_id(origin, _request_id(message, origin))

    def addressed(self, message: Inbound) -> bool:
        origin = self._origin(message)
        try:
            return bool(self._desks.of(origin).questions or self._address(message, origin).agents)
        except UnknownAgent:
            return False

    async def open_question(self, message: Inbound) -> Question | None:
        for shown in self._desks.of(self._origin(message)).questions:
            if shown.id == message.answers:
                still_open = await self._services.guidance.open_questions(shown.chain)
                return next((question for question in still_open if question.id == shown.id), None)
        return None

    async def announce(self, *, self_id: str = "", username: str = "", groups: Sequence[str] = ()) -> None:
        self.card = attrs.evolve(self.card, self_id=self_id, username=username, groups=tuple(groups))
        await self._services.bus.roster.announce(self.card)

    def own_ids(self) -> frozenset[str]:
        cards = self._services.engine.directory.channels.values()
        return frozenset(card.self_id for card in cards if card.self_id and card.channel == self.card.channel)

    def is_agent_name(self, name: str) -> bool:
        return name.strip().casefold() in self._services.engine.directory.handles

    def agent_for_token(self, token: str) -> str | None:
        bearer = self._services.tokens.check(token)
        return bearer.agent if bearer and self._services.engine.directory.card(bearer.agent) else None

    async def call_tool(
        self, token: str, name: str, arguments: Mapping[str, Any], *, host_session: str | None = None
    ) -> str:
        bearer = self._services.tokens.check(token)
        if bearer is None:
            return "Refused: the token is not an agent's."
        call = call_digest(name, arguments)
        source = await locate(
            self._services.bus, bearer, call=call, host_session=host_session, via=self.card.name
        )
        if arguments.get("agent") == "" and self.card.agent:
            arguments = {**arguments, "agent": self.card.agent}
        return await self._services.tools.call(source, name, arguments)

    async def _route(
        self,
        message: Inbound,
        origin: Origin,
        id: str,
        allowance: Allowance | None = None,
        admitted: bool = False,
    ) -> str | None:
        desk, addressed = self._desks.of(origin), self._address(message, origin)
        line = await self._note(message, origin, id, addressed.agents) if message.group is not None else None
        bots = self._services.engine.directory.bots_in(origin.channel, origin.group)
        agents = [
            agent
            for agent in addressed.agents
            if message.shared_id or recipients.is_ours(agent, self.card, bots)
        ]
        if addressed.refused and not addressed.agents:
            await self._drop(Reason.NOT_ALLOWED, message)
            raise Refused(
                f"{', '.join(addressed.refused)} can't be reached from here.", reason=Reason.NOT_ALLOWED
            )
        if not agents:
            if not addressed.agents:
                await self._drop(Reason.NOT_ADDRESSED, message)
            if message.group is None:
                hint = self.card.as_typed("Write @ and an agent's name; /agents lists them.")
                raise Refused(hint, reason=Reason.NOT_ADDRESSED)
            return None
        if self.closed:
            raise Refused(self.closed, reason=Reason.BUSY)
        if not admitted:
            await self._count(message)
        cards = [await self._services.intake.find(agent) for agent in agents]
        chain = chain_id(origin, id, *agents) if message.shared_id else chain_id(origin, id)
        if not message.bot:
            # On a platform an account is a person's or a bot's, so no bot writes in this direct chat.
            if message.group is not None or not self.card.self_id:
                await self._conversations.start_afresh(origin, chain, cards[0])
        elif not (
            allowance := await self._conversations.inherit(
                origin, chain, cards[0], self._config.mesh.cooldown
            )
        ):
            await self._drop(Reason.MAX_HOPS, message)
            return None
        quotation = "".join(f"\n> {row}" for row in message.quoted.splitlines())
        text = f"{addressed.text}\n{quotation}".strip() if quotation else addressed.text
        await self._services.intake.begin(
            Opening(
                chain=chain,
                is_shared=message.shared_id and len(bots) > 1,
                origin=origin,
                sender=origin.peer,
                agents=cards,
                text=text,
                attachments=message.attachments,
                line=line,
                allowance=allowance,
                watched=message.watched,
                sent=message.sent,
            )
        )
        if self._guests.was_removed(message.peer):
            # Meanwhile, so the search for their chains may have missed this one.
            await self._services.stops.chain(chain)
        await self._desks.clear(origin, desk)
        return chain

    def _address(self, message: Inbound, origin: Origin) -> Addressed:
        return recipients.addressed(
            message,
            origin,
            self._services.engine.directory,
            self.card,
            routes=self._config.routes,
            require_mention=self._options.require_mention,
            followed_agent=self._desks.of(origin).followed_agent,
        )

    async def _command(self, command: Command, message: Inbound, origin: Origin, id: str) -> None:
        if command.bot and command.bot.casefold() != self.card.username.casefold():
            return
        if command.name != "stop":
            await self._count(message)
        if command.name == "new":
            # A reset is kept for good, so strangers must not be able to pile them up without bound.
            await self._services.engine.admission.admit([], 0)
        await self._once.run(command, origin, self.card, id)

    async def _note(self, message: Inbound, origin: Origin, id: str, agents: Sequence[str]) -> int:
        line = Line(
            id=id,
            speaker=label(message.name or message.peer),
            text=message.text or message.quoted,
            known_to=tuple(agents),
            heard_by=None if message.shared_id else self.card.name,
        )
        return await self._conversations.note(origin, line)

    async def _count(self, message: Inbound) -> None:
        minute, limit = current_minute(), self._options.max_per_minute
        if minute != self._minute:
            self._minute, self._counts = minute, {}
        self._counts[message.peer] = self._counts.get(message.peer, 0) + 1
        if self._counts[message.peer] > limit:
            await self._drop(Reason.RATE_LIMITED, message)
            raise Refused(
                f"That is more than max_per_minute = {limit} messages. The rest of this minute is dropped.",
                reason=Reason.RATE_LIMITED,
            )

    async def _drop(self, reason: Reason, message: Inbound) -> None:
        # What people say among themselves is not the mesh's to record.
        text = "" if reason is Reason.NOT_ADDRESSED else message.text
        await self._services.events.dropped(
            reason,
            kind=Kind.REQUEST.value,
            sender=message.peer[:MAX_ID_LENGTH],
            recipient=self.card.name,
            text=text,
        )

    def _origin(self, message: Inbound) -> Origin:
        return Origin(
            channel=self.card.channel,
            account=self.card.name,
            peer=clean(message.peer),
            group=message.group and clean(message.group),
            thread=message.thread and clean(message.thread),
            name=clean(message.name[:MAX_ID_LENGTH]),
            message_id=message.message_id or message.id,
            via=self.card.name,
            person=not message.bot,
            id_space=self._services.engine.directory.id_space(self.card),
        )
