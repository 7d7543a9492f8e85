"""Counts what one attempt spends, and holds it to the budgets."""

from __future__ import annotations

import secrets
from functools import partial
from typing import Any

import anyio
import attrs

from agentmesh.agents.agent import Agent
from agentmesh.chains.outages import outlasting
from agentmesh.envelope import Envelope, Origin
from agentmesh.errors import Reason, Refused
from agentmesh.routing import limits, notices
from agentmesh.routing.chain import Chain
from agentmesh.routing.step import Step
from agentmesh.spending.daily import Account
from agentmesh.spending.prices import priced
from agentmesh.turn import Figures
from agentmesh.usage import NOTHING, Spent

_LONGEST_MODEL = 200
_TIME_FOR_LAST_WRITES = 5.0


class Meter:
    """Under a budget each report is stored at once. Otherwise the total rides on the turn's last write."""

    def __init__(self, agent: Agent, message: Envelope) -> None:
        self._agent = agent
        self._services = agent.services
        self._message = message
        #: Whom the turn works for. For a call that borrows another chain's limits, that chain's origin.
        self._payer: Origin = message.origin
        self._accounts: list[Account] = []
        self._is_budgeted = False
        self._key = ""
        self._total = self._stored = NOTHING
        self._has_unpriced = False
        self._is_closed = False
        #: What no event has told yet, by model; and the charges that no account has taken yet.
        self._untold: dict[str, Spent] = {}
        self._owed: list[tuple[Account, Spent, str]] = []
        self._writing = anyio.Lock()

    async def open(self, chain: Chain | None) -> Refused | None:
        """Why the turn may not begin, if a budget is used up."""
        card, chains = self._agent.card, [chain] if chain else []
        if self._message.lender and (
            lender := (await self._services.bus.chains.head(self._message.lender))[0]
        ):
            self._payer = lender.chain.origin
            chains.append(lender.chain)
        if card.daily or self._services.engine.directory.daily:
            self._accounts = self._services.daily.of_turn(card, self._payer)
        # A lender learns of the spending in no other way.
        self._is_budgeted = bool(card.budget or self._message.lender or (chain and chain.budget))
        for drawn_on in chains:
            if limit := limits.used_up(drawn_on, card):
                return Refused(
                    notices.limit_reached(*limit, self._message.sender, card.name), reason=limit[0]
                )
        for account in self._accounts:
            if refusal := (await self._services.daily.standing(account)).refusal:
                return await self._stopped_by(account, refusal)
        return None

    async def spend(self, figures: Figures) -> None:
        spent = priced(figures, self._agent.options.price)
        model = (figures.model or "")[:_LONGEST_MODEL]
        self._key = self._key or secrets.token_hex(6)
        self._total += spent
        self._has_unpriced |= spent.nanos is None
        self._untold[model] = self._untold.get(model, NOTHING) + spent
        self._owed += [(account, spent, secrets.token_hex(6)) for account in self._accounts]
        if self._is_closed:
            await self.close(is_rerun=False)
        elif (self._is_budgeted or self._owed) and (refusal := await self._store(self._total)):
            raise refusal

    @property
    def spending(self) -> dict[str, Spent]:
        """For a chain that calls the turn off. More may be reported yet, so its cost isn't known whole."""
        return {self._key: self._total} if self._key else {}

    def for_event(self, *, is_rerun: bool) -> dict[str, Any]:
        """The fields of ``turn_ended``. ``is_rerun``: the turn will run again, and be counted then."""
        fields: dict[str, Any] = {"channel": self._payer.via or self._payer.channel, "peer": self._payer.peer}
        if self._untold:
            fields["spent"], self._untold = self._untold, {}
            if self._final.priced_turns and not is_rerun:
                model = next(reversed(fields["spent"]))
                fields["spent"][model] += Spent(priced_turns=1)
        return fields

    def add_to(self, chain: Chain) -> None:
        """Within the step that closes the turn, or starts it again."""
        if self._key:
            limits.close_account(chain, self._key, self._final)

    def note_added(self) -> None:
        """That step is stored. What the connector reports from now on is an account of its own."""
        self._key, self._total, self._stored, self._has_unpriced = "", NOTHING, NOTHING, True

    async def close(self, *, is_rerun: bool) -> None:
        """Stores what is left: that of a turn which was stopped or cut off, or that a host told late."""
        self._is_closed = True
        total = self._total if is_rerun else self._final
        if total == self._stored and not self._owed and not self._untold:
            return
        with anyio.move_on_after(_TIME_FOR_LAST_WRITES, shield=True):
            await self._store(total)
            if self._untold:
                fields = self.for_event(is_rerun=True)
                await self._services.events.about("spent", self._message, with_text=False, **fields)

    @property
    def _final(self) -> Spent:
        """The total of a turn that is over. With no key, nothing was reported."""
        return attrs.evolve(self._total, priced_turns=int(not self._has_unpriced)) if self._key else NOTHING

    async def _store(self, total: Spent) -> Refused | None:
        refusal = None
        async with self._writing:
            while self._owed:
                standing = await outlasting(partial(self._services.daily.charge, *self._owed[0]))
                del self._owed[0]
                if standing.refusal:
                    refusal = await self._stopped_by(standing.account, standing.refusal)
                if standing.warning:
                    await self._advance(self._message.chain, partial(_warn, text=standing.warning))
            if total != self._stored and (self._is_budgeted or self._is_closed):
                refusal = await self._store_in_chains(total) or refusal
                self._stored = total
        return refusal

    async def _store_in_chains(self, total: Spent) -> Refused | None:
        card, message, refusal = self._agent.card, self._message, None
        for chain in filter(None, (message.chain, message.lender)):
            # The lender did not run this turn, so it must not count it among its own.
            share = total if chain == message.chain else attrs.evolve(total, priced_turns=0)
            step = await self._advance(chain, partial(_note, attempt=self._key, total=share))
            if step and (limit := limits.used_up(step.chain, card)):
                refusal = Refused(notices.used_up(*limit, card.name), reason=limit[0])
        return refusal

    async def _advance(self, chain: str, apply: partial[None]) -> Step | None:
        known = self._message if chain == self._message.chain else None
        return await outlasting(partial(self._services.engine.advance_surely, chain, apply, known=known))

    async def _stopped_by(self, account: Account, why: str) -> Refused:
        await outlasting(partial(self._services.daily.note_waiter, account, self._payer))
        return Refused(why, reason=Reason.DAILY_BUDGET)


def _note(step: Step, attempt: str, total: Spent) -> None:
    step.changed = limits.spend(step.chain, attempt, total)


def _warn(step: Step, text: str) -> None:
    step.notify(Reason.BUDGET_WARNING, text, about=text)
