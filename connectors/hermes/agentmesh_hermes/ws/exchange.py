"""One prompt and its answer, followed across dropped sockets."""

from __future__ import annotations

import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from agentmesh.connector import (
    MAX_TEXT_BYTES,
    AgentError,
    Attachment,
    Reason,
    Refused,
    Turn,
    Unavailable,
    background,
    redact,
)
from agentmesh_hermes.words import GAVE_UP
from agentmesh_hermes.ws.clarify import Clarify, Postponed
from agentmesh_hermes.ws.link import Dropped, Event, Json, Rejected
from agentmesh_hermes.ws.questions import Approvals, decline
from agentmesh_hermes.ws.session import UNKNOWN_LIVE_ID, Session
from agentmesh_hermes.ws.usage import Meter, usage_in

_RECOVERY = 60.0
# Each reading of the usage may cost Hermes a request to its makers' portal.
_READING_INTERVAL = 2.0
_LAST_READING = 5.0
# Hermes closes the socket on a frame over 16 MiB, and base64 adds a third.
_MAX_IMAGE = 12_000_000
# Hermes replaces `@file:x` and its kin with what they name. It also deletes `00~` and `01~` as the litter of
# a terminal, which spoils "8:00~9:00" and could join the halves of a reference.
_ACTIVE = re.compile(r"(?<=@)(?=(?:file|folder|git|url):|(?:diff|staged)\b)|(?<=0[01])(?=~)")
# Not thinking.delta or status.update, which also say that Hermes is still waiting for its model.
_WORK = ("message.", "reasoning.", "tool.", "subagent.")


def defuse(text: str) -> str:
    """The text with a zero-width space in everything that Hermes would act on."""
    return _ACTIVE.sub("\u200b", text)


class Exchange:
    """One turn in a session: the prompt, and Hermes's events up to its answer."""

    def __init__(self, session: Session, state: Json, turn: Turn, clarify: Clarify, prompt: str) -> None:
        """``state`` is that of the idle session."""
        self._session = session
        self._turn = turn
        self._clarify = clarify
        self._history_length = len(state.get("messages") or [])
        self._meter = Meter(turn, usage_in(state))
        self._prompt = defuse(prompt)
        self._accepted = False
        #: Whether a turn that isn't ours has to end first.
        self._queued = False
        self._broken = False
        self._text = ""
        self._running_tools: set[str] = set()
        self._tool_ended = anyio.Event()
        self._next_reading = 0.0

    async def run(self, images: Sequence[Attachment], before_prompt: Callable[[], Awaitable[None]]) -> str:
        """Raises ``Unavailable`` only if Hermes did not get the prompt."""
        try:
            await self._attach(images)
            await before_prompt()
            return await self._converse()
        except BaseException:
            await self._session.interrupt()
            if self._accepted and not self._queued:
                with anyio.move_on_after(_LAST_READING, shield=True), suppress(Dropped, AgentError, Refused):
                    await self._meter.read(await self._session.call("session.usage"))
            # Images wait in the session for the next prompt, and a failure to build its agent is remembered.
            if self._broken or (images and not self._accepted):
                await self._session.close(force=True)
            raise

    async def steer(self, text: str) -> bool:
        """Hermes adds the text to the next tool's result, and drops it if there is none."""
        if not self._running_tools or self._clarify.is_open:
            return False
        result = await self._session.link.inquire("session.steer", session_id=self._session.live, text=text)
        if result.get("status") != "queued":
            return False
        self._tool_ended = anyio.Event()
        await self._tool_ended.wait()
        return True

    async def _attach(self, images: Sequence[Attachment]) -> None:
        for image in images:
            if len(image.data) > _MAX_IMAGE:
                raise AgentError(
                    f"{image.name} is over 12 MB, too large for Hermes. Send a smaller image.",
                    reason=Reason.TOO_LARGE,
                )
            await self._session.call(
                "image.attach_bytes", content_base64=base64.b64encode(image.data).decode()
            )

    async def _converse(self) -> str:
        try:
            await self._submit()
            return await self._follow()
        except Dropped:
            pass
        while (answer := await self._recover()) is None:
            try:
                # A request for approval may have been missed, and its turn would wait for nothing.
                await self._session.link.post(
                    "approval.respond", session_id=self._session.live, choice="deny"
                )
                return await self._follow()
            except Dropped:
                await anyio.sleep(0.2)
        return answer

    async def _submit(self) -> None:
        try:
            result = await self._session.call("prompt.submit", text=self._prompt)
        except Rejected as error:
            if error.code == UNKNOWN_LIVE_ID:
                raise Unavailable("Hermes unloaded the session just before the prompt.") from None
            raise
        self._accepted = True
        self._queued = result.get("status") == "queued"

    async def _follow(self) -> str:
        try:
            async with background() as tasks:
                outcome = await self._last_event(tasks)
        except Dropped:
            self._expect_no_question()
            raise
        # The answer has been paid for, so a budget that it uses up stops only what would follow.
        with suppress(Refused):
            await self._meter.read(outcome.payload.get("usage"))
        self._expect_no_question()
        if outcome.type == "error":
            self._broken = True
            raise AgentError(f"Hermes failed: {outcome.payload.get('message')}")
        text, status = str(outcome.payload.get("text") or ""), outcome.payload.get("status", "complete")
        if status == "interrupted":
            raise AgentError("The turn was interrupted on Hermes's side.")
        if status != "complete" or GAVE_UP.match(text):
            raise AgentError(f"Hermes failed: {redact(text)[:1000]}")
        return text.strip()

    async def _last_event(self, tasks: TaskGroup) -> Event:
        link = self._session.link
        approvals = Approvals(link, self._turn, tasks)
        while True:
            event = await link.receive()
            if event.session != self._session.live or self._queued:
                await decline(link, event)
                if event.session == self._session.live and event.type in ("message.complete", "error"):
                    self._queued = False
                    if usage := event.payload.get("usage"):
                        self._meter.set_to(usage)
                continue
            if event.type.startswith(_WORK):
                await self._turn.progress("")
            match event.type:
                case "message.complete" | "error":
                    return event
                case "message.delta":
                    await approvals.withdraw()
                    self._text += str(event.payload.get("text") or "")
                    if len(self._text) > MAX_TEXT_BYTES:
                        raise AgentError(
                            f"Hermes wrote more than {MAX_TEXT_BYTES} bytes, and was stopped.",
                            reason=Reason.TOO_LARGE,
                        )
                    await self._turn.progress(self._text.lstrip())
                case "tool.start":
                    self._text = ""  # What came before a tool is narration.
                    line = event.payload.get("context") or event.payload.get("name")
                    await self._turn.progress(str(line), kind="tool")
                    self._running_tools.add(str(event.payload.get("tool_id")))
                    tasks.start_soon(self._count_so_far)
                case "tool.complete":
                    self._expect_no_question()
                    self._running_tools.discard(str(event.payload.get("tool_id")))
                    self._tool_ended.set()
                    await approvals.withdraw()
                case "clarify.request":
                    self._expect_no_question()
                    self._clarify.ask(event)
                    tasks.start_soon(self._clarify.answer_in_time, link, event)
                case "approval.request":
                    await approvals.ask(event)
                case _:
                    await decline(link, event)

    def _expect_no_question(self) -> None:
        """Hermes has moved on, or is out of reach. The person may still be thinking."""
        if self._clarify.is_open:
            raise Postponed

    async def _count_so_far(self) -> None:
        if anyio.current_time() >= self._next_reading:
            self._next_reading = anyio.current_time() + _READING_INTERVAL
            await self._meter.read(
                await self._session.link.inquire("session.usage", session_id=self._session.live)
            )

    async def _recover(self) -> str | None:
        """Connects again. Returns the answer if it came meanwhile, and None if the turn still runs."""
        state = await self._reconnect()
        self._running_tools.clear()
        inflight = state.get("inflight") or {}
        if state.get("running") and inflight.get("user") == self._prompt.strip():
            if state.get("status") == "waiting" and not self._session.link.backlog:
                raise AgentError("The connection to Hermes dropped, and a question of its own was lost.")
            self._accepted, self._queued, self._text = True, False, inflight.get("assistant") or ""
            return None
        if state.get("queued"):
            self._accepted = self._queued = True
            return None

        messages = self._own_messages(state.get("messages") or [])
        if not messages and not self._accepted:
            raise Unavailable("The connection to Hermes closed before it got the prompt.")
        with suppress(Refused):
            await self._meter.read(usage_in(state))
        last = messages[-1] if messages else {}
        text = str(last.get("text", ""))
        # Versions after 0.19 close a failed turn with a notice in the model's place.
        is_notice = last.get("display_kind") == "failed_turn" or GAVE_UP.match(text)
        if last.get("role") != "assistant" or is_notice or text.startswith("Operation interrupted"):
            raise AgentError("The connection to Hermes dropped, and the turn ended there with no answer.")
        return text.strip()

    async def _reconnect(self) -> Json:
        session, pause, cause = self._session, 0.1, "no answer"
        live = session.live
        with anyio.move_on_after(_RECOVERY):
            while True:
                try:
                    await session.redial()
                    state = await session.resume()
                    if session.live == live:
                        return state
                    self._meter.set_to(None)
                    # A history fresh from disk may end in the narration before a tool; a loaded one doesn't.
                    return await session.resume()
                except Rejected:
                    return {}
                except Unavailable as error:
                    cause = str(error)
                await anyio.sleep(pause)
                pause = min(pause * 2, 2.0)
        raise AgentError(f"Hermes went away during the turn, and was not back in {_RECOVERY:g} s. {cause}")

    def _own_messages(self, history: list[Json]) -> list[Json]:
        """Our prompt and what followed it, up to the next prompt."""
        own: list[Json] = []
        for message in history[self._history_length :]:
            is_prompt = message.get("role") == "user"
            if is_prompt and own:
                break
            if own or (is_prompt and self._prompt.strip() in message.get("text", "")):
                own.append(message)
        return own
