"""The last step of a message on its way in: its files are fetched if an agent will get them."""

from __future__ import annotations

import re
import time
from collections.abc import Awaitable, Callable, Sequence

import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    COMMANDS,
    MAX_FILE_BYTES,
    MAX_FILES,
    Attachment,
    BusError,
    ConnectorError,
    Context,
    Inbound,
    Inbox,
    Outbound,
    Unavailable,
)
from agentmesh.kit.downloads import Downloads, File, RecentFiles, naming
from agentmesh.kit.events import is_credible, skipping
from agentmesh.kit.pacing import Clock

__all__ = ["Hearing"]

_COMMAND = re.compile(r"\s*+(?:@\S++\s++)*+/(\w++)(?:@\S++)?(.*)", re.DOTALL)


class Hearing:
    """A bot's way to submit a message with the files that it names."""

    def __init__(
        self,
        inbox: Inbox,
        context: Context,
        tasks: TaskGroup,
        clock: Clock,
        *,
        platform: str,
        fetch: Callable[[str], Awaitable[bytes | Attachment]],
        tell: Callable[[Outbound], Awaitable[object]],
        max_bytes: int = MAX_FILE_BYTES,
    ) -> None:
        self._inbox = inbox
        self._log = context.log
        self._tasks = tasks
        self._tell = tell
        self._recent = RecentFiles(context.store)
        self._downloads = Downloads(
            platform=platform, max_bytes=max_bytes, fetch=fetch, clock=clock, log=context.log
        )

    async def submit(self, inbound: Inbound, files: Sequence[File] = (), quoted: Sequence[File] = ()) -> None:
        """Returns once it is stored. ``quoted`` are the files of the message that it replies to."""
        if not (inbound.text.strip() or inbound.quoted or files):
            return
        if inbound.sent and not is_credible(inbound.sent):
            inbound = attrs.evolve(inbound, sent=None)
        if wanted := await self.wanted(inbound, files, quoted):
            inbound = await self.attach(inbound, wanted)
        elif files:
            inbound = naming(inbound, files)
        await self._inbox.submit(inbound)

    async def wanted(self, inbound: Inbound, files: Sequence[File], quoted: Sequence[File]) -> list[File]:
        """The files to fetch. Those that a group's message brings to no agent are kept for the next."""
        sent = inbound.sent or time.time()
        if not self._inbox.addressed(inbound):
            if files and inbound.group:
                await self._recent.note(inbound, files, sent)
            return []
        if _is_command(inbound):
            return []
        earlier = await self._recent.take(inbound, sent) if inbound.group else []
        return [*{file.id: file for file in (*earlier, *files, *quoted)}.values()][-MAX_FILES:]

    async def attach(self, inbound: Inbound, files: Sequence[File]) -> Inbound:
        """The message with its files. Its sender is soon told of any that is left out."""
        whole, notice = await self._downloads.attach(inbound, files)
        if notice:
            self._tasks.start_soon(self._try_to_tell, notice)
        return whole

    async def _try_to_tell(self, notice: Outbound) -> None:
        try:
            with skipping(self._log):
                await self._tell(notice)
        except (BusError, ConnectorError, Unavailable) as error:
            self._log.warning("Could not tell %s of a missing file. %s", notice.origin.peer, error)


def _is_command(inbound: Inbound) -> bool:
    """A /stop must not wait for a file that it has no use for. "/help me with this" is a request."""
    found = _COMMAND.fullmatch(inbound.text)
    if inbound.bot or not found or (name := found[1].lower()) not in COMMANDS:
        return False
    return name == "steer" or len(found[2].split()) <= (name == "stop")
