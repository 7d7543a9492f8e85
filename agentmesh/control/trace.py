"""One chain's events as a tree: who sent what to whom, how long each turn took, and why it ended."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from agentmesh.errors import Reason
from agentmesh.events import Event
from agentmesh.spending.tally import Tally
from agentmesh.usage import Usage

_TURN_KINDS = ("request", "task", "result")


@attrs.frozen(kw_only=True)
class Branch:
    """A message, and the turn that it started."""

    id: str
    #: The branch whose turn sent it.
    parent: str | None
    #: How many branches lie above it.
    depth: int = 0
    time: float
    kind: str
    sender: str
    #: An agent's name, or "" for the origin.
    recipient: str
    text: str
    hops_left: int | None
    #: "waiting", "running", "dropped" or how the turn ended; "" for a message that starts no turn.
    status: str
    reason: str | None
    #: The seconds that the turn's last attempt took.
    duration: float | None = None
    attempts: int = 0
    #: Of all its attempts. None until one has ended.
    usage: Usage | None = None


@attrs.frozen(kw_only=True)
class Trace:
    """One chain, as far as its events tell."""

    chain: str
    began: float
    #: As in ``Result``, or "open".
    status: str
    reason: str | None
    #: None while it is open.
    duration: float | None
    turns: int
    #: Depth first. The list is flat because a chain can be deeper than a program can recurse.
    branches: tuple[Branch, ...]
    usage: Usage = attrs.Factory(Usage)


def trace_of(events: Iterable[Event]) -> Trace | None:
    """The events are one chain's, in their stored order. Some may be missing. None if there are none."""
    branches: dict[str, Branch] = {}
    tallies: dict[str, Tally] = {}
    first = ended = None
    for number, event in enumerate(events):
        first = first or event
        if event.type == "chain_ended":
            ended = event
        elif event.type != "connector":
            id = event.id or f"#{number}"
            branches[id] = _after(event, branches.get(id) or _sprout(id, event, branches))
            if tally := Tally.of(event):
                tallies[id] = tallies.get(id, Tally()) + tally
                branches[id] = attrs.evolve(branches[id], usage=tallies[id].usage)
    if first is None:
        return None
    ran = sum(branch.attempts > 0 for branch in branches.values())
    turns = ended.count if ended and ended.count is not None else ran
    total = Tally.total(tallies.values())
    return Trace(
        chain=first.chain,
        began=first.time,
        status=ended.status if ended else "open",
        reason=ended.reason if ended else None,
        duration=ended.duration if ended else None,
        turns=turns,
        branches=tuple(_depth_first(branches.values())),
        # The cost of a turn that still runs, or whose event is lost, is not known.
        usage=total.spent.usage(max(turns, total.turns)),
    )


def _sprout(id: str, event: Event, known: dict[str, Branch]) -> Branch:
    return Branch(
        id=id,
        # Only an earlier branch can be a parent, so there are no cycles.
        parent=event.parent if event.parent in known else None,
        time=event.time,
        kind=event.kind,
        sender=event.sender,
        recipient=event.recipient,
        text=event.text,
        hops_left=event.hops_left,
        # The result of a blocking call goes to a turn that is running already, and so has no session.
        status="waiting" if event.kind in _TURN_KINDS and event.session else "",
        reason=event.reason,
    )


def _after(event: Event, branch: Branch) -> Branch:
    if event.type == "turn_started":
        return attrs.evolve(branch, status="running", attempts=event.count or 1)
    if event.type == "turn_ended":
        return attrs.evolve(
            branch, status=event.status, reason=event.reason or branch.reason, duration=event.duration
        )
    # When a repeat is dropped, the message itself is not.
    if event.type == "dropped" and not (event.reason == Reason.DUPLICATE and branch.kind):
        return attrs.evolve(
            branch, status=branch.status if branch.attempts else "dropped", reason=event.reason
        )
    return branch


def _depth_first(branches: Iterable[Branch]) -> Iterator[Branch]:
    children: dict[str | None, list[Branch]] = {}
    for branch in branches:
        children.setdefault(branch.parent, []).append(branch)
    stack = children.get(None, [])[::-1]
    while stack:
        branch = stack.pop()
        yield branch
        stack += [attrs.evolve(child, depth=branch.depth + 1) for child in children.get(branch.id, [])[::-1]]
