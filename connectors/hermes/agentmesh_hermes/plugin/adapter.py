"""The gateway's platform: it sends deliveries, and brings late answers back to their sessions."""

from __future__ import annotations

import asyncio
import logging
import re
from collections import deque
from contextlib import aclosing
from typing import Any

from gateway.config import Platform
from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult

from .delivery import deliver
from .line import NAME, Line, MeshError

log = logging.getLogger(__name__)

# Opens the id of a chat that takes the answers for a session with no chat. No agent's name begins so.
_INBOX = "~"
_LONGEST_PAUSE = 10.0
_TIME_FOR_PLATFORM = 60
# Hermes replaces `@file:x` and its kin with what they name.
_REFERENCE = re.compile(r"(?<=@)(?=(?:file|folder|git|url):|(?:diff|staged)\b)")


class Adapter(BasePlatformAdapter):  # type: ignore[misc]  # Hermes has no types here.
    """The mesh as one of Hermes's platforms, over which late answers come in and posts go out."""

    # Or Hermes cuts a job's output short.
    splits_long_messages = True

    def __init__(self, line: Line, config: Any) -> None:
        super().__init__(config, Platform(NAME))
        self._line = line
        self._listener: asyncio.Task[None] | None = None
        self._problem: str | None = None
        # After a crash the mesh may send an answer again.
        self._seen: deque[str] = deque(maxlen=1000)

    async def connect(self, *, is_reconnect: bool = False) -> bool:
        """Succeeds with no mesh too, so that the two can start in either order."""
        await self.disconnect()
        self._listener = asyncio.create_task(self._listen())
        self._mark_connected()
        return True

    async def disconnect(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.cancel()
            await asyncio.wait([listener])
            self._mark_disconnected()

    async def get_chat_info(self, chat_id: str) -> dict[str, str]:
        return {"name": chat_id, "type": "dm"}

    async def send(
        self, chat_id: str, content: str, reply_to: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Any:
        # Turns run only in inbox chats, so this keeps their replies, tool lines and notes out of the mesh.
        if chat_id.startswith(_INBOX):
            return SendResult(success=True)
        error = await deliver(self._line, chat_id, content, (metadata or {}).get("job_id"))
        return SendResult(success=error is None, error=error)

    async def _listen(self) -> None:
        pause = 0.0

        def connected() -> None:
            nonlocal pause
            pause, self._problem = 0.0, None
            log.info("Connected to the mesh at %s", self._line.url)

        while True:
            try:
                async with aclosing(self._line.late_answers(connected)) as frames:
                    async for frame in frames:
                        await self._take(frame)
            except Exception as error:
                if str(error) != self._problem:
                    log.warning("%s", error, exc_info=not isinstance(error, MeshError))
                self._problem = str(error)
            pause = min(2 * pause or 0.5, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _take(self, frame: dict[str, Any]) -> None:
        if frame["id"] in self._seen:
            return
        self._seen.append(frame["id"])
        adapter, source = await self._chat_of(frame["session"])
        text = frame.get("text", "")
        if frame["kind"] == "reply":
            # The label keeps the text from being read as a command. An internal event waits for a running
            # turn, where a person's message would interrupt it.
            text = f"[result from {frame['from']}] " + _REFERENCE.sub("\N{ZERO WIDTH SPACE}", text)
            await adapter.handle_message(MessageEvent(text=text, source=source, internal=True))
            log.info("Gave %s the result of chain %s", frame["session"], frame.get("chain"))
        elif frame["kind"] == "notice":
            # It starts no turn: a model that hears of a failure tries again.
            log.warning(
                "The mesh reports %s for %s (chain %s)",
                frame.get("reason"),
                frame["session"],
                frame.get("chain"),
            )
            thread = {"thread_id": source.thread_id} if source.thread_id else None
            await adapter.send(source.chat_id, f"[agentmesh] {text}", metadata=thread)

    async def _chat_of(self, session: str) -> tuple[Any, Any]:
        """The adapter and the source of the session's chat, or else of an inbox chat."""
        runner = self.gateway_runner
        entries = await asyncio.to_thread(runner.session_store.list_sessions)
        if source := next((entry.origin for entry in entries if entry.session_key == session), None):
            # Answers that waited for the gateway come while its other platforms are still connecting.
            for _ in range(_TIME_FOR_PLATFORM):
                if adapter := runner.adapters.get(source.platform):
                    return adapter, source
                await asyncio.sleep(1)
            log.warning("%s is not connected, so its answer goes to an inbox chat.", source.platform.value)
        chat = _INBOX + session
        return self, self.build_source(chat_id=chat, chat_name=chat, chat_type="dm", user_id=NAME)
