"""What the page is told of chains: a page of them, one whole, and those that wait for a person."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from agentmesh.client.door import DoorClient
from agentmesh.control import failed
from agentmesh.control.history import NoSuchChain
from agentmesh.control.history.values import Line, Page, Row, Transcript
from agentmesh.control.trace import Branch, trace_of
from agentmesh.envelope import Kind
from agentmesh.errors import UsageError
from agentmesh.events import Event
from agentmesh.kit.filenames import bare
from agentmesh.redaction import redact

Json = dict[str, Any]

_EVENTS_OF_A_CHAIN = 3000
# A chain is sent again at each of its events, so a longer text is fetched apart.
_LONGEST_TEXT = 20_000
_LONGEST_GIST = 200
_MOST_TO_ATTEND_TO = 20
# As the page and the log show one.
_CHAIN_ID = re.compile(r"\[?([0-9a-f]{8,32})\]?")


async def page(client: DoorClient, query: Mapping[str, str]) -> Json:
    """Words that are the start of a chain's id find that chain."""
    text = query.get("text", "").strip()
    if "cursor" not in query and (id := _CHAIN_ID.fullmatch(text.lower())):
        with suppress(NoSuchChain):
            whole = await client.history.get(id[1])
            return attrs.asdict(Page(rows=(_row(whole),), cursor=None, withheld=whole.withheld))
    try:
        since = float(query["since"]) if "since" in query else None
    except ValueError:
        raise UsageError("since: expected a Unix time.") from None
    agent, peer, status, cursor = (query.get(name) or None for name in ("agent", "peer", "status", "cursor"))
    found = await client.history.find(text, agent=agent, peer=peer, status=status, since=since, cursor=cursor)
    return attrs.asdict(found)


async def story(client: DoorClient, chain: str) -> Json:
    """The stored messages, with what the events know of each one's turn."""
    whole = await client.history.get(chain)
    state = await client.state_of(whole.chain)
    events: list[Event] = []
    left_out = False
    async with client.events(chain=whole.chain, follow=False) as stored:
        async for event in stored:
            if left_out := len(events) == _EVENTS_OF_A_CHAIN:
                break
            events.append(event)
    trace = trace_of(events)
    known = {branch.id: branch for branch in trace.branches} if trace else {}
    places = {id: place for place, id in enumerate(known)}
    branches = [_branch(line, known.pop(line.id, None), whole) for line in whole.messages]
    # What never became a message, such as a mention that woke nobody, is only an event.
    branches += [
        attrs.asdict(branch) | {"text": "" if whole.withheld else branch.text}
        for branch in known.values()
        if branch.status == "dropped"
    ]
    can_retry = bool(state and failed.can_repeat(state)) and any(
        line.kind == Kind.REQUEST and line.parent is None for line in whole.messages
    )
    repetition = failed.repetition(whole.chain)
    retried_as = repetition if can_retry and await client.state_of(repetition) else None
    continued_as = await client.continuation_of(whole.chain) if whole.can_continue else None
    return attrs.asdict(_row(whole)) | {
        "began": whole.time,
        "status": "open" if whole.ended is None else whole.status,
        "state": whole.status,
        "duration": None if whole.ended is None else whole.ended - whole.time,
        # Depth first, as in a trace.
        "branches": sorted(branches, key=lambda branch: places.get(branch["id"], len(places))),
        "truncated": left_out,
        "withheld": whole.withheld,
        "open": [attrs.asdict(work) for work in whole.open],
        "questions": [attrs.asdict(question) for question in whole.questions],
        "via": state and state.origin.via,
        "can_continue": whole.can_continue and not continued_as,
        "can_retry": can_retry and not retried_as,
        "continued_as": continued_as,
        "retried_as": retried_as,
    }


async def text_of(client: DoorClient, chain: str, message: str) -> Json:
    for line in (await client.history.get(chain)).messages:
        if line.id == message:
            return {"text": line.text}
    raise NoSuchChain("That chain has no such message.")


async def attention(client: DoorClient) -> Json:
    """The open questions, and the messages that were set aside."""
    bus, questions = client.services.bus, []
    asking = await client.services.guidance.chains_that_ask()
    for chain in asking[:_MOST_TO_ATTEND_TO]:
        with suppress(NoSuchChain):
            whole = await client.history.get(chain)
            questions += [
                attrs.asdict(question)
                | {"text": question.text[:_LONGEST_GIST], "to": whole.name or whole.peer}
                for question in whole.questions
            ]
    kept = await failed.oldest(bus, _MOST_TO_ATTEND_TO + 1)
    # A platform's error may quote the message that it refused.
    withheld = {} if bus.roster.log_text else {"text": "", "detail": ""}
    return {
        "questions": questions,
        "set_aside": [
            attrs.asdict(one) | {"text": redact(one.text)[:_LONGEST_GIST]} | withheld
            for one in kept[:_MOST_TO_ATTEND_TO]
        ],
        "truncated": max(len(asking), len(kept)) > _MOST_TO_ATTEND_TO,
    }


def _row(whole: Transcript) -> Row:
    row = Row(**{name: getattr(whole, name) for name in attrs.fields_dict(Row)})
    return attrs.evolve(row, text=row.text[:_LONGEST_GIST])


def _branch(line: Line, turn: Branch | None, whole: Transcript) -> Json:
    """Events can be lost or late, so the log decides what is still open."""
    fields = (
        attrs.asdict(turn)
        if turn
        else {"depth": 0, "hops_left": None, "duration": None, "attempts": 0, "usage": None}
    )
    status = turn.status if turn else "dropped" if line.reason and line.recipient else ""
    if work := next((work for work in whole.open if work.id == line.id), None):
        status = status if status == "postponed" else work.status
    elif status in ("waiting", "running"):
        status = ""
    return {
        **fields,
        **attrs.asdict(line),
        "text": line.text[:_LONGEST_TEXT],
        "left_out": max(0, len(line.text) - _LONGEST_TEXT),
        "files": [attrs.asdict(file) | {"name": bare(file.name)} for file in line.files],
        "status": status,
        "reason": line.reason or (turn and turn.reason),
    }
