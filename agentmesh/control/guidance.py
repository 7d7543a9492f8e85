"""What a person says to a running chain: an answer, or a correction."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from agentmesh.bus.records.codec import Unreadable
from agentmesh.bus.roll_call import refuse_older_nodes
from agentmesh.chains.admission import check_size, clean
from agentmesh.chains.engine import Engine
from agentmesh.control.stops import Stops
from agentmesh.envelope import Attachment, Question
from agentmesh.errors import Reason, Refused, UsageError
from agentmesh.routing import corrections, questions

# Each is in the prompt of every later turn.
_LONGEST_CORRECTION = 8000


class Guidance:
    """Stores a person's words in their chain. The caller has made sure that they are that person's."""

    def __init__(self, engine: Engine, stops: Stops) -> None:
        self._engine = engine
        self._stops = stops

    async def open_questions(self, chain: str) -> list[Question]:
        """The oldest first."""
        entry, _ = await self._engine.bus.chains.head(chain)
        return questions.open_in(entry.chain) if entry else []

    async def chains_that_ask(self) -> list[str]:
        """The oldest first. A turn that asks is at the head of its mailbox, so no backlog is read."""
        bus, began = self._engine.bus, {}
        for mailbox in await bus.mailboxes.stored_counts("agent.>"):
            with suppress(Unreadable):
                cursor = await bus.mailboxes.cursors.get(mailbox)
                async for _, message in bus.mailboxes.messages(mailbox, cursor.done if cursor else 0):
                    entry, _ = await bus.chains.head(message.chain)
                    if entry and questions.open_in(entry.chain):
                        began[message.chain] = entry.chain.began
                    break
        return sorted(began, key=lambda chain: began[chain])

    async def answer(
        self, chain: str, question: str, text: str | None, attachments: Sequence[Attachment] = ()
    ) -> bool:
        """False if the question is closed. A text of None declines to answer."""
        text = text if text is None else clean(text)
        check_size(text or "", attachments)
        files = await self._engine.bus.files.save(attachments)
        apply = partial(questions.answer, id=question, text=text, files=files)
        step = await self._engine.advance_surely(chain, apply)
        return step is not None and step.changed

    async def steer(self, chain: str, text: str, *, id: str | None = None) -> bool | None:
        """False if the chain has ended, and None if there is none. The same ``id`` twice counts once."""
        text, id = clean(text).strip(), id or secrets.token_hex(8)
        if not text:
            raise UsageError('Say what should change, such as "make it shorter".')
        if len(text) > _LONGEST_CORRECTION:
            raise Refused(f"A correction may have {_LONGEST_CORRECTION} characters.", reason=Reason.TOO_LARGE)
        await refuse_older_nodes(self._engine.bus, "corrections")
        step = await self._stops.change(chain, partial(corrections.steer, id=id, text=text))
        return any(correction.id == id for correction in step.chain.corrections) if step else None
