"""Prepares the turn that a connector gets, and tidies the reply that it gives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from anyio import to_thread

from agentmesh.bus.bus import Bus
from agentmesh.chains.admission import check_size, clean, too_long
from agentmesh.connector import AgentTraits
from agentmesh.envelope import Attachment, Envelope
from agentmesh.errors import AgentError
from agentmesh.hosting import workspace
from agentmesh.hosting.context import ConnectorContext
from agentmesh.routing.silence import spoken
from agentmesh.turn import Reply

_KEPT_OF_OVERLONG_REPLY = 20_000


class Briefing:
    def __init__(self, bus: Bus, traits: AgentTraits, context: ConnectorContext) -> None:
        self._bus = bus
        self._traits = traits
        self._context = context
        self._is_local = traits.workspace or context.options.workspace is not None

    def standing_notes(self) -> list[str]:
        options, notes = self._context.options, []
        if options.instructions:
            notes.append(f"[Standing instructions] {options.instructions}")
        if options.workspace:
            notes.append(f"[mesh] Your workspace is {self._context.workspace}.")
        if options.deliverables:
            notes.append(f"[mesh] Deliverables: {'; '.join(options.deliverables)}")
        return notes

    async def files(self, message: Envelope) -> tuple[Sequence[Attachment], list[str]]:
        """The files that the agent takes itself, and what it is told of the others."""
        taken: list[Attachment] = []
        others: list[Attachment] = []
        for file in await self._bus.files.load(message.files):
            takes = self._traits.attachments == "all" or (
                self._traits.attachments == "images" and file.is_image
            )
            (taken if takes else others).append(file)
        if others and self._is_local:
            paths = await to_thread.run_sync(workspace.save, self._context.workspace, message.id, others)
            return taken, [f"[mesh] An attached file is saved at {path}" for path in paths]
        names = (workspace.safe_name(file.name) for file in others)
        return taken, [
            f"[mesh] The attached file {name} was left out: you can't take such files." for name in names
        ]

    async def tidy(self, returned: object) -> Reply:
        if returned is None or isinstance(returned, str):
            returned = Reply(returned or "")
        if not isinstance(returned, Reply):
            raise AgentError(f"A turn must return a str, a Reply or None, not {type(returned).__name__}.")
        reply = Reply(clean(returned.text), returned.attachments)
        if self._is_local and "MEDIA:" in reply.text:
            context = self._context
            reply = await to_thread.run_sync(
                partial(workspace.attach_media, reply, context.workspace, private=context.root)
            )
        text, attachments = spoken(reply.text), tuple(reply.attachments)
        if too_long(text):
            attachments += (Attachment("reply.txt", text.encode()),)
            text = f"{text[:_KEPT_OF_OVERLONG_REPLY]}\n\n(Too long for a message; reply.txt has it whole.)"
        check_size(text, attachments)
        return Reply(text, attachments)
