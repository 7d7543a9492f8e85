"""Daily budgets: what an agent, or a person in a channel, has spent in the last 24 hours."""

from __future__ import annotations

import time

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.layout import token
from agentmesh.chains.outbox import tell
from agentmesh.envelope import Origin, digest
from agentmesh.errors import Reason
from agentmesh.routing.directory import AgentCard
from agentmesh.spending.pages import DAY
from agentmesh.usage import Budget, Spent
from agentmesh.values import span_text

_WARN_AT_PERCENT = 80
# Spending is kept in lots of so many seconds, each of which counts until its latest part is a day old.
_LOT = 600
_WRITES_REMEMBERED = 64


@attrs.frozen(kw_only=True)
class Account:
    """One daily budget."""

    key: str
    #: As a notice begins: "Your", or "alpha's".
    whose: str
    budget: Budget


@attrs.frozen
class _Lot:
    """What was spent within some minutes, and when the last of it was."""

    time: float
    spent: Spent


@attrs.frozen
class _Day:
    """An account's record."""

    lots: tuple[_Lot, ...] = ()
    #: The ids of the latest writes, so that one which is tried again counts once.
    writes: tuple[str, ...] = ()
    warned: float = 0.0

    def within(self, now: float) -> list[_Lot]:
        return [lot for lot in self.lots if lot.time > now - DAY]

    def total(self, now: float) -> Spent:
        return Spent.total(lot.spent for lot in self.within(now))


@attrs.frozen
class _Waiter:
    """A person who was stopped by a daily budget, and is to be told when it has room again."""

    account: Account
    origin: Origin
    since: float


@attrs.frozen
class Standing:
    """How an account stands."""

    account: Account
    spent: Spent
    #: Why no turn may begin, and why the person should take care. Each is "" if there is no cause.
    refusal: str = ""
    warning: str = ""


class DailyBudgets:
    """The accounts of all nodes. Only what is under a daily budget is written here."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._days = bus.durable("daily", _Day)
        self._waiters = bus.durable("daily-waiter", _Waiter)

    def of_person(self, origin: Origin) -> list[Account]:
        budget = self._bus.roster.directory.daily.get(origin.via or "")
        key = f"person.{digest(origin.via, origin.peer)}"
        return [Account(key=key, whose="Your", budget=budget)] if budget else []

    def of_turn(self, card: AgentCard, origin: Origin) -> list[Account]:
        return [*self.of_person(origin), *([_of_agent(card)] if card.daily else [])]

    async def standing(self, account: Account) -> Standing:
        return _standing(account, await self._days.get(account.key) or _Day(), time.time())

    async def charge(self, account: Account, spent: Spent, write: str) -> Standing:
        """The standing has a warning only for the one write in a day that calls for it."""
        now, warning = time.time(), ""

        async def charged(day: _Day | None) -> _Day | None:
            nonlocal warning
            day, warning = day or _Day(), ""
            if write in day.writes:
                return None
            lots = day.within(now)
            last = lots.pop() if lots and lots[-1].time // _LOT >= now // _LOT else _Lot(now, Spent())
            lots.append(_Lot(max(now, last.time), last.spent + spent))
            day = _Day(tuple(lots), (*day.writes, write)[-_WRITES_REMEMBERED:], day.warned)
            if day.warned <= now - DAY and (
                limit := account.budget.reached(day.total(now), _WARN_AT_PERCENT)
            ):
                warning = (
                    f"{account.whose} daily budget (daily_{limit[0]} = {limit[1]}) has reached "
                    f"{_WARN_AT_PERCENT}%. It begins to free up in {span_text(lots[0].time + DAY - now)}."
                )
                return attrs.evolve(day, warned=now)
            return day

        day = await self._days.change(account.key, charged) or _Day()
        return attrs.evolve(_standing(account, day, now), warning=warning)

    async def note_waiter(self, account: Account, origin: Origin) -> None:
        if origin.via and origin.person:
            key = digest(account.key, origin.via, origin.peer)
            await self._waiters.put(key, _Waiter(account, origin, time.time()))

    async def tell_waiters(self) -> None:
        """A chore for the janitor."""
        directory = self._bus.roster.directory
        budgeted = [card for card in directory.agents.values() if card.daily]
        if not directory.daily and not budgeted:
            return
        async for key, waiter in self._waiters.items():
            account, origin = waiter.account, waiter.origin
            # The owner may have changed the budget since.
            accounts = [*self.of_person(origin), *map(_of_agent, budgeted)]
            current = next((other for other in accounts if other.key == account.key), account)
            if (await self.standing(current)).refusal:
                continue
            text, id = f"{account.whose} daily budget has room again.", digest(key, str(waiter.since))
            await tell(self._bus, origin, text, id=id, reason=Reason.BUDGET_WARNING)
            await self._waiters.delete(key)


def _of_agent(card: AgentCard) -> Account:
    return Account(key=f"agent.{token(card.name)}", whose=f"{card.name}'s", budget=card.daily)


def _standing(account: Account, day: _Day, now: float) -> Standing:
    spent = day.total(now)
    if not (limit := account.budget.reached(spent)):
        return Standing(account, spent)
    ends = (lot.time + DAY for lot in day.within(now))
    free_at = next(end for end in ends if not account.budget.reached(day.total(end + 1)))
    refusal = (
        f"{account.whose} daily budget (daily_{limit[0]} = {limit[1]}) is used up. "
        f"It frees up in {span_text(free_at - now)}."
    )
    return Standing(account, spent, refusal=refusal)
