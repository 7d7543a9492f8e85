"""Whatever an agent sends, by whichever way, comes under the limits of the turn that it comes from."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio
import attrs

from agentmesh.calls import outcomes
from agentmesh.calls.sources import Source, counting_refusals
from agentmesh.chains.admission import check_size, clean
from agentmesh.chains.engine import Engine
from agentmesh.chains.intake import Intake, Opening
from agentmesh.chains.outages import outlasting
from agentmesh.chains.results import following
from agentmesh.envelope import (
    AGENT_CHANNEL,
    Answer,
    Attachment,
    Caller,
    Envelope,
    FileRef,
    Kind,
    Origin,
    digest,
)
from agentmesh.errors import LIMITS, BusError, Reason, Refused, UsageError
from agentmesh.result import Message, Result, Status
from agentmesh.routing import limits, notices, router
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.files import Files
from agentmesh.routing.limits import Allowance
from agentmesh.routing.step import MESH, Step
from agentmesh.tasks import Apart

#: Attachments, or files that are stored already. None means those that the calling turn was given.
Enclosures = Sequence[Attachment] | Files | None


@attrs.frozen
class _Unprompted:
    """When an agent lately began chains by itself."""

    times: tuple[float, ...] = ()


class Calls:
    """Makes agents' calls. Each method raises ``Refused`` or ``UsageError`` if the call is not made."""

    def __init__(self, engine: Engine, intake: Intake) -> None:
        self._engine = engine
        self._bus = engine.bus
        self._intake = intake
        self._unprompted = self._bus.expiring("unprompted", _Unprompted)

    async def ask(
        self, source: Source, agent: str, text: str, enclosures: Enclosures
    ) -> tuple[Result, Files]:
        """Waits for the answer, whose files are not loaded. Cancelling this cancels the callee."""
        async with counting_refusals(source):
            card, text = await self._intake.find(agent), clean(text)
            ask = self._ask_in_turn if source.turn and source.exact else self._ask_in_new_chain
            result, files = await Apart.run(partial(ask, source, card, text, enclosures))
        if source.on_refusal and source.exact and result.reason in (*LIMITS, Reason.NOT_ALLOWED):
            await source.on_refusal(result.reason)
        return result, files

    async def send(self, source: Source, agent: str, text: str, enclosures: Enclosures) -> str:
        """Returns the id of the chain that the task is part of."""
        async with counting_refusals(source):
            card, text = await self._intake.find(agent), clean(text)
            if source.turn and source.exact:
                _, refusal = await self._call(source, source.turn, card, text, enclosures, blocking=False)
                if refusal:
                    raise Refused(refusal.detail, reason=refusal.reason)
                return source.turn.chain
            chain = self._bus.chains.new_id()
            await self._begin(chain, source, card, text, enclosures, blocking=False)
            return chain

    async def post(self, source: Source, to: str, text: str) -> str:
        """Says something in a chat as the agent. Returns the id of the chain that this begins."""
        async with counting_refusals(source):
            post = partial(self._post, self._bus.chains.new_id(), source, to, text)
            return await (outlasting(post) if source.turn else post())

    async def _post(self, chain: str, source: Source, to: str, text: str) -> str:
        card, text = await self._intake.caller(source.agent), clean(text)
        if not self._engine.directory.may_post(card, to):
            allowed = ", ".join(card.may_post) or "none"
            why = f"{card.name} may not post to {to[:80]!r}. The chats in its may_post: {allowed}."
            raise await self._refusal(source, to[:80], text, Reason.NOT_ALLOWED, why, Kind.REPLY)
        if not text.strip():
            raise UsageError("There is nothing to post: the text is blank.")
        check_size(text, ())
        origin = self._engine.directory.chat(to, speaker=card.name)
        allowance = await self.allowance_for(source, to, text, Kind.REPLY)
        # A post uses a turn of the budget, or one turn could flood a chat.
        if allowance and allowance.lender and not await self._engine.lend(allowance.lender, chain):
            why = notices.limit_reached(Reason.MAX_TURNS, card.max_turns, card.name, to)
            raise await self._refusal(source, to, text, Reason.MAX_TURNS, why, Kind.REPLY)
        await self._intake.begin(
            Opening(
                chain=chain,
                origin=origin,
                sender=card.name,
                agents=[card],
                text=text,
                form="post",
                allowance=allowance,
            )
        )
        return chain

    async def _ask_in_new_chain(
        self, source: Source, card: AgentCard, text: str, enclosures: Enclosures
    ) -> tuple[Result, Files]:
        chain = self._bus.chains.new_id()
        async with following(self._bus, chain, is_new=True) as follower:
            try:
                await self._begin(
                    chain, attrs.evolve(source, via=None), card, text, enclosures, blocking=True
                )
                async with source.waiting():
                    await follower.wait(None)
                    return follower.summary(), follower.files
            except anyio.get_cancelled_exc_class():
                with suppress(BusError):
                    await self._engine.advance_surely(chain, router.stop)
                raise

    async def _ask_in_turn(
        self, source: Source, card: AgentCard, text: str, enclosures: Enclosures
    ) -> tuple[Result, Files]:
        turn = source.turn
        assert turn is not None
        call, answer = await self._call(source, turn, card, text, enclosures, blocking=True)
        try:
            if answer is None:
                async with source.waiting():
                    answer = await outlasting(partial(outcomes.wait_for, self._bus, turn, call))
        except anyio.get_cancelled_exc_class():
            if not (source.is_cut_off and source.is_cut_off()):
                with suppress(BusError):
                    await self._engine.advance_surely(
                        turn.chain, partial(router.abandon, turn_id=turn.id, call_id=call)
                    )
            raise
        if answer.reason:
            return unanswered(turn.chain, answer.reason, answer.detail), ()
        answer = await outcomes.whole(self._bus, turn.chain, answer)
        status: Status = "completed" if answer.given else "silent"
        return Result(status=status, text=answer.text, chain=turn.chain, turns=1), answer.files

    async def _call(
        self,
        source: Source,
        turn: Envelope,
        card: AgentCard,
        text: str,
        enclosures: Enclosures,
        *,
        blocking: bool,
    ) -> tuple[str, Answer | None]:
        attachments, stored = _sorted(text, enclosures)
        if attachments:
            known = await outlasting(partial(self._engine.files_of, turn))
            stored = await outlasting(partial(self._bus.files.save, attachments, known))
        call, files = "", None if enclosures is None else stored

        def apply(step: Step) -> None:
            nonlocal call
            call = router.call(step, turn.id, source.attempt, card.name, text, files, blocking=blocking)

        step = await self._engine.advance_once(turn.chain, apply, known=turn)
        if step is None:
            raise Refused("This turn's chain has expired.", reason=Reason.EXPIRED)
        if not step.changed:
            await outlasting(partial(self._engine.events.about, "dropped", step.entry.messages[-1]))
        return call, step.chain.open[turn.id].calls.get(call)

    async def _begin(
        self,
        chain: str,
        source: Source,
        card: AgentCard,
        text: str,
        enclosures: Enclosures,
        *,
        blocking: bool,
    ) -> None:
        """A call that is no turn's, or whose turn is unknown, begins a chain whose origin is the agent."""
        caller = await self._intake.caller(source.agent)
        if card.name == caller.name or not caller.may_reach(card.name):
            why = notices.not_allowed(caller.name, card.name)
            raise await self._refusal(source, card.name, text, Reason.NOT_ALLOWED, why)
        attachments, stored = _sorted(text, enclosures)
        allowance = await self.allowance_for(source, card.name, text)
        if allowance and allowance.hops < 1:
            why = notices.limit_reached(Reason.MAX_HOPS, caller.max_hops, caller.name, card.name)
            raise await self._refusal(source, card.name, text, Reason.MAX_HOPS, why)
        # Only a host that named its session can be given a late answer. Any other gets it as a turn.
        via = source.via if source.turn is None else None
        peer = source.host_session or secrets.token_hex(8)
        origin = Origin(channel=AGENT_CHANNEL, account=caller.name, peer=peer, via=via, person=False)
        await self._intake.begin(
            Opening(
                chain=chain,
                origin=origin,
                sender=caller.name,
                agents=[card],
                text=text,
                attachments=attachments,
                stored=stored,
                form="request" if blocking or via else "delegation",
                caller=Caller(agent=caller.name, blocking=blocking),
                allowance=allowance,
            )
        )

    async def allowance_for(
        self, source: Source, recipient: str, text: str, kind: Kind = Kind.TASK
    ) -> Allowance | None:
        """The counters of the source's turn; or, with no turn, one of the hour's unprompted chains."""
        card = await self._intake.caller(source.agent)
        if turn := source.turn:
            if turn.max_turns is not None:
                # The lender needs a record before anything can be charged to it.
                await self._engine.advance(turn.chain, lambda step: None, known=turn)
            return Allowance(limits.hops_after(turn.hops_left, card), lender=turn.lender or turn.chain)
        now = time.time()

        async def counted(record: _Unprompted | None) -> _Unprompted | None:
            times = limits.with_unprompted(record.times if record else (), now, card)
            return _Unprompted(times) if times else None

        record = await self._unprompted.change(digest(card.name), counted)
        if record is None or now not in record.times:
            why = notices.too_many_unprompted(card.name, card.max_unprompted)
            raise await self._refusal(source, recipient, text, Reason.MAX_UNPROMPTED, why, kind)
        return None

    async def _refusal(
        self, source: Source, recipient: str, text: str, reason: Reason, why: str, kind: Kind = Kind.TASK
    ) -> Refused:
        chain = source.turn.chain if source.turn and source.exact else ""
        await self._engine.events.dropped(
            reason, chain=chain, kind=kind.value, sender=source.agent, recipient=recipient, text=text
        )
        return Refused(why, reason=reason)


def _sorted(text: str, enclosures: Enclosures) -> tuple[list[Attachment], Files]:
    """Those that have yet to be stored, and the others. Refuses what is past a bound."""
    attachments = [file for file in enclosures or () if not isinstance(file, FileRef)]
    check_size(text, attachments)
    return attachments, tuple(file for file in enclosures or () if isinstance(file, FileRef))


def unanswered(chain: str, reason: str, why: str) -> Result:
    """The outcome of an agent's call that got no answer."""
    notice = Message(
        id="",
        kind=Kind.NOTICE,
        sender=MESH,
        recipient="",
        text=why,
        hops_left=0,
        reason=reason,
        parent=None,
        time=time.time(),
        files=(),
    )
    return Result(
        status="stopped" if reason in LIMITS else "failed", reason=reason, chain=chain, transcript=(notice,)
    )
