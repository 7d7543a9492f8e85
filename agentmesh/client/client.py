"""The public way to use a mesh."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from decimal import Decimal
from functools import partial
from typing import Any, Literal

import anyio
import attrs

from agentmesh import values
from agentmesh.bus.roll_call import refuse_older_nodes
from agentmesh.calls.calls import unanswered
from agentmesh.calls.sources import Source, calling_turn, locate
from agentmesh.calls.tokens import Bearer
from agentmesh.chains import audience
from agentmesh.chains.admission import clean
from agentmesh.chains.intake import Opening, chain_id
from agentmesh.chains.results import Follower, OnMessage, following
from agentmesh.client.attending import OnQuestion, attending
from agentmesh.client.streams import EventStream, Update, relayed, updates
from agentmesh.config.tables import build
from agentmesh.control import presence, sessions
from agentmesh.control.failed import Failed
from agentmesh.control.history import History, NoSuchChain
from agentmesh.control.people import People
from agentmesh.envelope import Attachment, Origin, Question, digest
from agentmesh.errors import BusError, Reason, Refused, UsageError
from agentmesh.hosting.services import Services
from agentmesh.result import Result
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.limits import NO_CAPS, Caps
from agentmesh.settings import MeshSettings
from agentmesh.spending.reports import reports
from agentmesh.status import MeshStatus, Session
from agentmesh.tasks import Apart
from agentmesh.usage import Budget, UsageRow

Id = str | int

DEFAULT_TIMEOUT = 3600.0


class Client:
    """What ``connect`` gives. A ``Mesh`` is one too.

    Inside an agent's turn, or with an agent's token, ``ask``, ``send`` and ``post`` are that agent's calls:
    they join the turn's chain, and the origin keywords count for nothing.
    """

    def __init__(
        self, services: Services | None = None, bearer: Bearer | None = None, host_session: str | None = None
    ) -> None:
        self._connected = services
        self._bearer = bearer
        self._host_session = host_session

    async def ask(
        self,
        agent: str,
        text: str,
        *,
        channel: str = "api",
        account: str = "default",
        peer: Id = "local",
        group: Id | None = None,
        thread: Id | None = None,
        attachments: Sequence[Attachment] = (),
        id: Id | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        stop_if_abandoned: bool = False,
        on_message: OnMessage | None = None,
        on_progress: audience.OnProgress | None = None,
        on_approval: audience.OnApproval | None = None,
        on_question: OnQuestion | None = None,
        max_hops: int | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        max_cost: Decimal | float | None = None,
        output: Any = None,
    ) -> Result:
        """``send``, then ``result``. With ``stop_if_abandoned``, giving up stops the chain.

        With ``output``, a reply that is not of that type is sent back once.
        """
        services, caps = self._services, self._caps(max_hops, max_turns, max_tokens, max_cost)
        began = time.monotonic()

        async def ask(text: str, caps: Caps, is_again: bool) -> Result:
            patience = timeout and max(0.0, timeout - (time.monotonic() - began))
            if answer := await self._ask_as_agent(agent, text, attachments, patience):
                return answer
            opening = await self._opening(
                agent,
                text,
                attachments,
                _origin(channel, account, peer, group, thread),
                digest("again", values.an_id(id)) if is_again and id is not None else id,
                caps,
                watched=bool(on_message and on_progress),
                attended=on_question is not None,
            )
            attend_it = partial(attend, opening, patience)
            return await (Apart.run(attend_it) if stop_if_abandoned else attend_it())

        async def attend(opening: Opening, patience: float | None) -> Result:
            result = None
            async with (
                following(services.bus, opening.chain, is_new=id is None) as follower,
                self._attending(opening.chain, on_progress, on_approval, on_question),
            ):
                try:
                    if id is None:
                        await services.intake.begin_lightly(opening)
                    elif await services.intake.begin(opening):
                        follower.note_new()
                    result = await follower.result(patience, on_message)
                    return result
                finally:
                    if stop_if_abandoned and (result is None or result.status == "timeout"):
                        with suppress(BusError):
                            await services.stops.chain(opening.chain)

        if output is None:
            return await ask(text, caps, False)
        from agentmesh.client.shaped import ask_for

        card = await services.intake.find(agent)
        return await ask_for(output, card, text, None if self._is_agent() else caps, ask)

    def stream(self, agent: str, text: str, **keywords: Any) -> AsyncGenerator[Update, None]:
        """``ask``, for ``async for``: each ``Message`` and ``Progress``, and last the ``Result``."""

        async def produce(send: Callable[[Update], Awaitable[None]]) -> None:
            await send(await self.ask(agent, text, on_message=send, on_progress=send, **keywords))

        return relayed(produce)

    async def send(
        self,
        agent: str,
        text: str,
        *,
        channel: str = "api",
        account: str = "default",
        peer: Id = "local",
        group: Id | None = None,
        thread: Id | None = None,
        attachments: Sequence[Attachment] = (),
        id: Id | None = None,
        questions: bool = False,
        max_hops: int | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        max_cost: Decimal | float | None = None,
    ) -> str:
        """Returns the chain's id once the message is stored. The same ``id`` twice is one chain.

        With ``questions``, agents may ask, and wait for ``answer``.
        """
        services, caps = self._services, self._caps(max_hops, max_turns, max_tokens, max_cost)
        if source := await self._source():
            return await services.calls.send(source, agent, text, attachments or ())
        origin = _origin(channel, account, peer, group, thread)
        opening = await self._opening(agent, text, attachments, origin, id, caps, attended=questions)
        await services.intake.begin(opening)
        return opening.chain

    async def result(
        self,
        chain: str,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        on_message: OnMessage | None = None,
        on_progress: audience.OnProgress | None = None,
        on_approval: audience.OnApproval | None = None,
        on_question: OnQuestion | None = None,
    ) -> Result:
        """Waits for the chain to end. Works from any process, for as long as ``retention``."""
        if on_approval or on_question:
            self._require_person("answer for a person")
        async with (
            self._following(chain) as follower,
            self._attending(chain, on_progress, on_approval, on_question),
        ):
            return await follower.result(timeout, on_message)

    async def questions(self, chain: str) -> list[Question]:
        """Those that the chain's agents are waiting on, the oldest first."""
        return await self._services.guidance.open_questions(chain)

    async def answer(
        self,
        chain: str,
        text: str | None,
        *,
        question: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> bool:
        """Answers the question with this id, or the oldest; None declines to. False if none is open."""
        self._require_person("answer for a person")
        question = question or next((oldest.id for oldest in await self.questions(chain)), None)
        return question is not None and await self._services.guidance.answer(
            chain, question, text, attachments
        )

    async def steer(self, chain: str, text: str) -> bool:
        """Corrects a running chain. False if it has ended."""
        self._require_person("steer a chain")
        if (is_taken := await self._services.guidance.steer(chain, text)) is None:
            raise NoSuchChain.of(chain)
        return is_taken

    async def resume(self, chain: str, *, questions: bool = False) -> str:
        """Goes on from where a limit stopped the chain, with a fresh allowance. Returns a new chain's id."""
        self._require_person("renew an allowance")
        async with self._following(chain):
            return await self._services.intake.resume(chain, attended=questions)

    @asynccontextmanager
    async def follow(self, chain: str) -> AsyncIterator[AsyncIterator[Update]]:
        """The chain's messages from its first, with its progress from now on, and last its ``Result``."""
        async with self._following(chain) as follower, updates(self._services.bus, chain, follower) as stream:
            yield stream

    async def post(self, agent: str, to: str, text: str) -> str:
        """Speaks as an agent in ``channel:chat[:thread]``, if its ``may_post`` allows. Returns the chain."""
        card = await self._services.intake.find(agent)
        source = await self._source() or await locate(self._services.bus, Bearer(card.name, None))
        if source.agent != card.name:
            raise UsageError(f"This is a call by {source.agent}, which can't post as {card.name}.")
        return await self._services.calls.post(source, to, text)

    async def stop(
        self,
        chain: str | None = None,
        *,
        channel: str = "api",
        account: str = "default",
        peer: Id = "local",
        group: Id | None = None,
        thread: Id | None = None,
        everything: bool = False,
    ) -> int:
        """Ends a chain; or all chains of a conversation; or all there are. Returns how many were open."""
        stops = self._services.stops
        if everything:
            return await stops.everything()
        if chain is None:
            return await stops.conversation(_origin(channel, account, peer, group, thread))
        if (stopped := await stops.chain(chain)) is None:
            raise NoSuchChain.of(chain)
        return stopped

    async def reset(
        self,
        agent: str | None = None,
        *,
        channel: str = "api",
        account: str = "default",
        peer: Id = "local",
        group: Id | None = None,
        thread: Id | None = None,
        key: str | None = None,
    ) -> int:
        """Starts an origin's sessions afresh, or the one with this key. Returns how many there were."""
        bus = self._services.bus
        cards = [await self._services.intake.find(agent)] if agent else list(self.agents)
        if key is not None:
            return await sessions.reset_key(bus, key, cards)
        return await sessions.reset_origin(bus, _origin(channel, account, peer, group, thread), cards)

    async def sessions(self, agent: str | None = None) -> list[Session]:
        """Current and earlier sessions, the most recently used first."""
        name = agent and (await self._services.intake.find(agent)).name
        return await sessions.list_sessions(self._services.bus, name)

    async def usage(
        self, by: Literal["agent", "peer", "day", "model"] = "agent", *, since: float | None = None
    ) -> list[UsageRow]:
        """What all turns have used, or those from the time ``since``. A distant one counts its whole day."""
        return (await reports(self._services.ledger, [by], since))[0].rows

    def events(
        self,
        *,
        chain: str | None = None,
        since: float | None = None,
        last: int | None = None,
        follow: bool = True,
    ) -> EventStream:
        """The events from now on; or from the time ``since``; or from the ``last`` so many of the mesh's."""
        if since is None and last is None:
            since = time.time() if follow and chain is None else 0.0
        return EventStream(self._services.bus.events.read(chain=chain, since=since, last=last, follow=follow))

    async def status(self) -> MeshStatus:
        return await presence.mesh_status(self._services.bus)

    @property
    def agents(self) -> tuple[AgentCard, ...]:
        """The roster: the agents of all processes."""
        return tuple(self._services.engine.directory.agents.values())

    @property
    def failed(self) -> Failed:
        """What was set aside, with ``list``, ``get``, ``retry`` and ``discard``."""
        return self._services.failed

    @property
    def history(self) -> History:
        """The chains within ``retention``, with ``find``, ``get`` and ``file``."""
        self._require_person("read the history")
        return self._services.history

    @property
    def people(self) -> People:
        """Who is allowed on the channels, with ``invite``, ``list`` and ``remove``."""
        return People(self._services.bus, self._services.stops, self._require_person)

    @property
    def _services(self) -> Services:
        if self._connected is None:
            raise UsageError(
                "The mesh is not running. Use it inside `async with`, or after `await mesh.start()`."
            )
        return self._connected

    def _turn_source(self) -> Source | None:
        turn = calling_turn.get()
        return turn[1]() if turn and turn[0] == self._services.tokens else None

    async def _source(self) -> Source | None:
        source = self._turn_source()
        if source or not self._bearer:
            return source
        # The session is named only after the turn was looked for: a name must not shed the limits.
        return attrs.evolve(await locate(self._services.bus, self._bearer), host_session=self._host_session)

    def _is_agent(self) -> bool:
        return bool(self._bearer or self._turn_source())

    def _require_person(self, act: str) -> None:
        if self._is_agent():
            raise Refused(f"An agent can't {act}.", reason=Reason.NOT_ALLOWED)

    def _caps(
        self, hops: int | None, turns: int | None, tokens: int | None, cost: Decimal | float | None
    ) -> Caps:
        if hops is turns is tokens is cost is None:
            return NO_CAPS
        if self._is_agent():
            raise UsageError("An agent's call is under its chain's limits, and can't set its own.")
        amount = float(cost) if isinstance(cost, Decimal) else cost
        given = {"max_hops": hops, "max_turns": turns, "max_tokens": tokens, "max_cost": amount}
        # As strictly as the same keys in mesh.toml.
        build(MeshSettings, {key: value for key, value in given.items() if value is not None}, "")
        return Caps(hops, turns, Budget.of(tokens, cost))

    def _attending(
        self,
        chain: str,
        on_progress: audience.OnProgress | None,
        on_approval: audience.OnApproval | None,
        on_question: OnQuestion | None,
    ) -> AbstractAsyncContextManager[None]:
        if on_progress or on_approval or on_question:
            return attending(self._services, chain, on_progress, on_approval, on_question)
        return nullcontext()

    async def _ask_as_agent(
        self, agent: str, text: str, attachments: Sequence[Attachment], timeout: float | None
    ) -> Result | None:
        """None if the call is no agent's."""
        chain = ""
        try:
            if (source := await self._source()) is None:
                return None
            chain = source.turn.chain if source.turn and source.exact else ""
            with anyio.move_on_after(timeout):
                result, files = await self._services.calls.ask(source, agent, text, attachments or ())
                result = attrs.evolve(result, attachments=await self._services.bus.files.load(files))
                if self._bearer and result.status == "failed" and result.reason != Reason.NOT_ALLOWED:
                    # A model reads this, and an agent's error text is not for another model.
                    code = unanswered(result.chain, result.reason or "", f"{agent} failed ({result.reason}).")
                    return attrs.evolve(result, transcript=code.transcript)
                return result
        except Refused as refusal:
            return unanswered(chain, refusal.reason, str(refusal))
        return Result(status="timeout", chain=chain)

    async def _opening(
        self,
        agent: str,
        text: str,
        attachments: Sequence[Attachment],
        origin: Origin,
        id: Id | None,
        caps: Caps,
        *,
        watched: bool = False,
        attended: bool = False,
    ) -> Opening:
        services = self._services
        if caps.budget:
            await refuse_older_nodes(services.bus, "budgets")
        return Opening(
            chain=services.bus.chains.new_id() if id is None else chain_id(origin, values.an_id(id)),
            origin=origin,
            sender=origin.peer,
            agents=[await services.intake.find(agent)],
            text=clean(text),
            attachments=attachments,
            watched=watched,
            attended=attended,
            caps=caps,
        )

    @asynccontextmanager
    async def _following(self, chain: str) -> AsyncIterator[Follower]:
        services = self._services
        if (turn := self._turn_source()) and turn.turn and turn.turn.chain == chain:
            raise UsageError(
                "A turn can't wait for the end of its own chain. Use `ask` to wait for an answer."
            )
        chains = services.bus.chains
        # The record is read again last, since it may be written while the mail is searched.
        if not (
            (await chains.head(chain))[0]
            or await services.stops.unrecorded(chain)
            or (await chains.head(chain))[0]
        ):
            raise NoSuchChain.of(chain)
        async with following(services.bus, chain) as follower:
            yield follower


def _origin(channel: str, account: str, peer: Id, group: Id | None, thread: Id | None) -> Origin:
    try:
        return Origin(
            channel=clean(values.an_id(channel)),
            account=clean(values.an_id(account)),
            peer=clean(values.an_id(peer)),
            group=None if group is None else clean(values.an_id(group)),
            thread=None if thread is None else clean(values.an_id(thread)),
        )
    except ValueError as error:
        raise UsageError(f"channel, account, peer, group and thread: {error}.") from None
