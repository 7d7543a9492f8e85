"""The state of a chain: what is still open, who waits for whom, and what is left of the limits."""

from __future__ import annotations

from typing import ClassVar, Literal

import attrs

from agentmesh.envelope import Answer, Caller, Envelope, FileRef, Origin, Remark
from agentmesh.result import Report
from agentmesh.usage import NOTHING, UNLIMITED, Budget, Spent


@attrs.frozen(kw_only=True)
class Enclosed:
    """The files that come with a task. Its recipient's ``briefing`` says which of the two it gets."""

    named: tuple[FileRef, ...] = ()
    all: tuple[FileRef, ...] = ()


@attrs.frozen(kw_only=True)
class Work:
    """What an agent has gathered on one request or task, over all the turns that this takes it."""

    #: The files that it was given: with the task, and with each result since.
    given: tuple[FileRef, ...] = ()
    #: Those that came with results.
    brought: tuple[FileRef, ...] = ()
    #: What it wrote for its asker while it handed over.
    interim: tuple[Answer, ...] = ()
    #: Kept where a fallback may get the task.
    enclosed: Enclosed | None = None
    #: The life of its session in which it last handed over.
    life: int | None = None


@attrs.frozen(kw_only=True)
class StandIn:
    """Why an agent has a message that was meant for another."""

    meant_for: str
    #: The fallbacks that have not been tried.
    others: tuple[str, ...] = ()
    #: The turns that failed on it before.
    failures: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Asked:
    """A question that a turn has put to the person. Its outcome is among the turn's ``calls``."""

    text: str
    options: tuple[str, ...] = ()
    deadline: float


@attrs.frozen(kw_only=True)
class Correction:
    """What the person said with ``/steer``."""

    id: str
    text: str


@attrs.frozen(kw_only=True)
class Held:
    """What it takes, besides the message, to give it the turn that a limit denied it."""

    answers: tuple[Answer, ...] = ()
    work: Work = Work()


@attrs.define(kw_only=True)
class OpenTurn:
    """A message that has been granted a turn, which has not ended yet."""

    agent: str
    session: str
    hops_left: int
    caller: Caller | None = None
    #: For a result: the finished work in it, which must not be lost with this turn.
    answers: tuple[Answer, ...] = ()
    #: How often this attempt has made each distinct call. A rerun counts anew, and so finds its old calls.
    attempt: int = 0
    occurrences: dict[str, int] = attrs.Factory(dict)
    #: Its blocking and its refused calls. None while the call is open.
    calls: dict[str, Answer | None] = attrs.Factory(dict)
    work: Work = Work()
    stand_in: StandIn | None = None
    questions: dict[str, Asked] = attrs.Factory(dict)
    #: How often it has started again for a correction.
    restarts: int = 0

    @property
    def open_questions(self) -> list[str]:
        return [id for id in self.questions if self.calls[id] is None]


@attrs.define(kw_only=True)
class Join:
    """The tasks of one turn, which come back as one result."""

    agent: str
    caller: Caller | None = None
    #: None while the task is open.
    tasks: dict[str, Answer | None] = attrs.Factory(dict)
    #: What became of the turn that sent them.
    sender: Literal["running", "waiting", "failed"] = "running"
    work: Work = Work()


@attrs.frozen
class Shelved:
    """A join that a limit kept from giving its whole result, and everybody who waited for it."""

    join: Join
    callers: tuple[Caller, ...] = ()


@attrs.define(kw_only=True)
class Chain:
    """All that must be known of a chain to take its next step."""

    id: str
    origin: Origin
    #: Begins every message id, so that a chain id used again never repeats one.
    salt: str
    max_hops: int
    max_turns: int
    #: The fewest hops that any branch has left.
    hops_left: int
    #: Turns are charged when their message is made, so that starting one needs no write.
    granted: int = 0
    ran: int = 0
    sent: int = 0
    open: dict[str, OpenTurn] = attrs.Factory(dict)
    joins: dict[str, Join] = attrs.Factory(dict)
    #: Results that started a turn which gave no answer, by the task that this turn was working on.
    unheard: dict[str, list[Answer]] = attrs.Factory(dict)
    noticed: list[str] = attrs.Factory(list)
    stopped: str | None = None
    failed: str | None = None
    #: The reason of each failure that nobody has caught, by its turn. The first is ``failed``.
    failures: dict[str, str] = attrs.Factory(dict)
    #: How many turns were given back, since their call was refused after all.
    refunded: int = 0
    #: The latest file of each name.
    files: dict[str, FileRef] = attrs.Factory(dict)
    #: The latest things that agents said, and the last of them that each agent has been told of.
    remarks: list[Remark] = attrs.Factory(list)
    briefed: dict[str, int] = attrs.Factory(dict)
    replied: bool = False
    mirror: bool = False
    #: Whether the origin sees interim words as they are written.
    watched: bool = False
    last_shown: str | None = None
    #: The chain whose budget this one also draws on, and the other chains' turns that drew on this one's.
    lender: str | None = None
    lent: list[str] = attrs.Factory(list)
    #: Whether somebody can answer its questions.
    attended: bool = False
    corrections: list[Correction] = attrs.Factory(list)
    #: Where limits stopped it: the messages that got no turn, and the joins that were wound up for that.
    held: dict[str, Held] = attrs.Factory(dict)
    shelved: dict[str, Shelved] = attrs.Factory(dict)
    budget: Budget = UNLIMITED
    #: What its closed turns used, and the running total of each attempt that has reported and closed none.
    spent: Spent = NOTHING
    spending: dict[str, Spent] = attrs.Factory(dict)
    began: float = 0.0
    updated: float = 0.0

    @classmethod
    def implied_by(cls, request: Envelope) -> Chain:
        """The state of a chain whose first message was stored with no record."""
        return cls(
            id=request.chain,
            origin=request.origin,
            salt=request.chain[:24],
            max_hops=request.hops_left,
            max_turns=request.max_turns or 1,
            hops_left=request.hops_left - 1,
            granted=1,
            sent=1,
            open={
                request.id: OpenTurn(
                    agent=request.recipient,
                    session=request.session,
                    hops_left=request.hops_left,
                    work=Work(given=request.files),
                )
            },
            files={file.name: file for file in request.files},
            watched=request.watched,
            began=request.time,
        )

    def renewed(self, id: str, salt: str) -> Chain:
        """An empty chain for the same origin, with the same limits, and all of them left."""
        return Chain(
            id=id,
            origin=self.origin,
            salt=salt,
            max_hops=self.max_hops,
            max_turns=self.max_turns,
            hops_left=self.max_hops,
            budget=self.budget,
            mirror=self.mirror,
            watched=self.watched,
            attended=self.attended,
            corrections=list(self.corrections),
            files=dict(self.files),
        )

    @property
    def ended(self) -> bool:
        return not self.open

    @property
    def turns_left(self) -> int:
        return max(0, self.max_turns - self.granted)

    @property
    def agents_at_work(self) -> set[str]:
        """Those that have a turn to take, or wait for results."""
        return {turn.agent for turn in self.open.values()} | {join.agent for join in self.joins.values()}

    @property
    def used(self) -> Spent:
        return sum(self.spending.values(), self.spent)

    @property
    def can_go_on(self) -> bool:
        return bool(self.held or self.shelved) and self.origin.person

    @property
    def status(self) -> Literal["stopped", "failed", "completed", "silent"]:
        if self.stopped:
            return "stopped"
        if self.failed:
            return "failed"
        return "completed" if self.replied else "silent"

    @property
    def reason(self) -> str | None:
        return self.stopped or self.failed

    def stack(self, caller: Caller | None) -> tuple[Caller, ...]:
        """Everybody who waits on this caller, outermost first, and then the caller itself."""
        callers = []
        while caller:
            callers.append(caller)
            waiter = self.joins.get(caller.turn or "") or self.open.get(caller.turn or "")
            caller = waiter.caller if waiter else None
        return tuple(reversed(callers))

    def next_id(self) -> str:
        self.sent += 1
        return f"{self.salt}-{self.sent}"


@attrs.define(kw_only=True)
class Entry:
    """One change to a chain: the state after it, and what it sent."""

    FORMAT: ClassVar[int] = 3

    chain: Chain
    index: int = 0
    #: In order: messages for agents, for the origin, and those that were refused.
    messages: list[Envelope] = attrs.Factory(list)
    #: Copies of what agents said to each other, for the chat.
    mirrored: list[Envelope] = attrs.Factory(list)
    report: Report | None = None

    @property
    def format(self) -> int:
        chain = self.chain
        is_guarded = chain.budget or chain.corrections or any(turn.questions for turn in chain.open.values())
        return self.FORMAT if is_guarded else 1
