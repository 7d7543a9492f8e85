"""Reads one chain, and tells it as a row or as a transcript."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.control.history.values import NO_TEXT, Ended, File, Line, Open, OpenWork, Row, Transcript
from agentmesh.envelope import Envelope, FileRef, digest
from agentmesh.redaction import redact
from agentmesh.routing import questions
from agentmesh.routing.chain import Chain
from agentmesh.routing.resumption import first_request

_LONGEST_EXCERPT = 200


@attrs.frozen
class Story:
    """A chain's latest state, and its messages in order."""

    chain: Chain
    messages: Sequence[Envelope]
    #: The time of the entry that ended it.
    ended: float | None = None


async def read(bus: Bus, id: str, find_request: Callable[[], Awaitable[Envelope | None]]) -> Story | None:
    """``find_request`` looks in the mail, for a chain that has no log yet."""
    if story := await _logged(bus, id):
        return story
    if (request := await find_request()) and request.max_turns is not None:
        return Story(Chain.implied_by(request), [request])
    # The log may have begun while the mail was searched.
    return await _logged(bus, id)


async def _logged(bus: Bus, id: str) -> Story | None:
    chain, messages, ended = None, [], None
    async for entry, _ in bus.chains.entries(id):
        chain = entry.chain
        messages += entry.messages
        ended = ended or (chain.updated if chain.ended else None)
    return Story(chain, messages, ended) if chain else None


async def open_work(bus: Bus, story: Story) -> tuple[OpenWork, ...]:
    sent = {message.id: message.time for message in story.messages}
    sent |= {message.question.id: message.time for message in story.messages if message.question}
    mailboxes = {agent_mailbox(turn.agent, turn.session) for turn in story.chain.open.values()}
    begun = {started[0].id for mailbox in mailboxes if (started := await bus.mailboxes.started(mailbox))}
    return tuple(
        OpenWork(
            id=id,
            agent=turn.agent,
            status="waiting" if turn.open_questions else "running" if id in begun else "queued",
            since=sent.get(next(iter(turn.open_questions), id), story.chain.began),
        )
        for id, turn in story.chain.open.items()
    )


def status_of(chain: Chain, work: Sequence[OpenWork]) -> Open | Ended:
    if chain.ended:
        return chain.status
    states = {turn.status for turn in work}
    return "waiting" if "waiting" in states else "running" if "running" in states else "queued"


def row_of(story: Story, status: Open | Ended, *, with_text: bool, match: str = "") -> Row:
    chain, first = story.chain, _first(story)
    return Row(
        chain=chain.id,
        status=status,
        reason=chain.reason if chain.ended else None,
        agent=first.recipient or first.sender if first else "",
        peer=chain.origin.peer,
        name=chain.origin.name,
        channel=chain.origin.channel,
        sender=first.sender if first else chain.origin.peer,
        time=chain.began,
        text=excerpt(redact(first.text)) if first and with_text else "",
        turns=chain.ran,
        usage=chain.used.usage(chain.ran),
        match=match,
    )


def transcript_of(story: Story, work: tuple[OpenWork, ...], *, with_text: bool) -> Transcript:
    def shown(text: str) -> str:
        return redact(text) if with_text else ""

    def line(message: Envelope) -> Line:
        return Line(
            id=message.id,
            parent=message.parent,
            time=message.time,
            kind=message.kind,
            sender=message.sender,
            recipient=message.recipient,
            text=shown(message.text),
            files=tuple(
                File(name=shown(f.name), media_type=f.media_type, size=f.size, ref=shown(ref_of(f)))
                for f in message.files
            ),
            reason=message.reason,
            interim=message.interim,
        )

    chain, first = story.chain, _first(story)
    row = row_of(story, status_of(chain, work), with_text=False)
    return Transcript(
        **attrs.asdict(attrs.evolve(row, text=shown(first.text) if first else ""), recurse=False),
        messages=tuple(map(line, story.messages)),
        ended=story.ended,
        open=work,
        questions=tuple(
            attrs.evolve(
                asked, text=shown(asked.text), options=tuple(filter(None, map(shown, asked.options)))
            )
            for asked in questions.open_in(chain)
        ),
        can_continue=chain.ended and chain.can_go_on,
        withheld="" if with_text else NO_TEXT,
    )


def ref_of(file: FileRef) -> str:
    """With the name, since files of the same content share a key."""
    return digest(file.key, file.name)


def excerpt(text: str, start: int = 0) -> str:
    end = start + _LONGEST_EXCERPT
    return f"{'…' * (start > 0)}{text[start:end]}{'…' * (end < len(text))}"


def _first(story: Story) -> Envelope | None:
    return first_request(story.messages) or next(iter(story.messages), None)
