"""The last step of a message on its way in: its files are fetched if an agent will get them."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence

import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    COMMANDS,
    MAX_FILES,
    BusError,
    ConnectorError,
    Inbound,
    Inbox,
    Outbound,
    Unavailable,
)
from agentmesh.kit.bots.lanes import is_credible, skipping
from agentmesh.kit.downloads import Downloads, File, RecentFiles, naming

__all__ = ["Hearing"]


@attrs.frozen(kw_only=True)
class Hearing:
    """A bot's way to submit a message with the files that it names."""

    _inbox: Inbox
    _downloads: Downloads
    _recent: RecentFiles
    #: The connector's ``send``, for the notice of a file that was left out.
    _tell: Callable[[Outbound], Awaitable[object]]
    _tasks: TaskGroup

    async def submit(self, inbound: Inbound, files: Sequence[File] = (), quoted: Sequence[File] = ()) -> None:
        """Returns once it is stored. ``quoted`` are the files of the message that it replies to."""
        if not (inbound.text.strip() or inbound.quoted or files):
            return
        if inbound.sent and not is_credible(inbound.sent):
            inbound = attrs.evolve(inbound, sent=None)
        sent, notice = inbound.sent or time.time(), None
        if not self._inbox.addressed(inbound):
            if files and inbound.group:
                await self._recent.note(inbound, files, sent)
            inbound = naming(inbound, files)
        elif not _is_command(inbound.text):
            earlier = await self._recent.take(inbound, sent) if inbound.group else []
            wanted = {file.id: file for file in (*earlier, *files, *quoted)}
            inbound, notice = await self._downloads.attach(inbound, [*wanted.values()][-MAX_FILES:])
        await self._inbox.submit(inbound)
        if notice:
            self._tasks.start_soon(self._try_to_tell, notice)

    async def _try_to_tell(self, notice: Outbound) -> None:
        try:
            with skipping(self._downloads.log):
                await self._tell(notice)
        except (BusError, ConnectorError, Unavailable) as error:
            self._downloads.log.warning("Could not tell %s of a missing file. %s", notice.origin.peer, error)


def _is_command(text: str) -> bool:
    """A /stop must not wait for a file that it has no use for."""
    first = next((word for word in text.split(maxsplit=3) if not word.startswith("@")), "")
    return first.startswith("/") and first[1:].lower() in COMMANDS
