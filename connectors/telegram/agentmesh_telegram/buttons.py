"""Approvals: a question with two buttons, which work only for the person who began the chain."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import Approval, BusError, ConnectorError, Kind, Outbound, Unavailable
from agentmesh_telegram.api import Json
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.delivery import deliver
from agentmesh_telegram.styled import MAX_UNITS, printable, units

_VERDICTS = {True: "Allowed.", False: "Denied.", None: "Not answered in time."}


@attrs.define
class _Question:
    peer: str
    answered: anyio.Event = attrs.Factory(anyio.Event)
    answer: bool | None = None
    #: Who else has pressed. Each is logged once, so that nobody can fill the log.
    strangers: set[int] = attrs.Factory(set)


class Buttons:
    def __init__(self, bot: Bot, tasks: TaskGroup) -> None:
        self._bot = bot
        self._tasks = tasks
        self._questions: dict[str, _Question] = {}

    async def ask(self, approval: Approval) -> bool:
        key, question = secrets.token_hex(12), _Question(approval.origin.peer)
        self._questions[key] = question
        posted = None
        try:
            posted = await self._post(approval, key)
            await question.answered.wait()
            return bool(question.answer)
        finally:
            del self._questions[key]
            if posted:
                # An edit without `reply_markup` takes the buttons away.
                edit = {
                    "chat_id": posted["chat"]["id"],
                    "message_id": posted["message_id"],
                    "text": f"{posted['text']}\n\n{_VERDICTS[question.answer]}",
                    "link_preview_options": {"is_disabled": True},
                }
                self._soon(self._bot.call, "editMessageText", edit)

    async def _post(self, approval: Approval, key: str) -> Any:
        text = printable(f"{approval.agent} asks for approval:\n{approval.question}")
        if units(text) > MAX_UNITS - 100:
            # Nobody should approve what they could read only a part of.
            whole = Outbound(
                id=key,
                chain=approval.chain,
                kind=Kind.NOTICE,
                sender="mesh",
                text=text,
                origin=approval.origin,
            )
            await deliver(self._bot, whole)
            text = f"{approval.agent} asks for approval of the above."
        row = [
            {"text": "Allow", "callback_data": f"yes:{key}"},
            {"text": "Deny", "callback_data": f"no:{key}"},
        ]
        parameters = {
            **self._bot.address(approval.origin),
            "text": text,
            "link_preview_options": {"is_disabled": True},
            "reply_markup": {"inline_keyboard": [row]},
        }
        return await self._bot.call("sendMessage", parameters)

    def press(self, query: Json) -> None:
        choice, _, key = query.get("data", "").partition(":")
        question, presser = self._questions.get(key), query["from"]["id"]
        if question is None or question.answered.is_set():
            text = "This question is closed."
        elif str(presser) != question.peer:
            text = "Only the person who asked can answer this."
            if presser not in question.strangers:
                question.strangers.add(presser)
                self._bot.context.log.warning(
                    "Ignored user %s, who pressed a button that is for user %s.", presser, question.peer
                )
        else:
            question.answer = choice == "yes"
            question.answered.set()
            text = _VERDICTS[question.answer]
        self._soon(
            self._bot.api.call, "answerCallbackQuery", {"callback_query_id": query["id"], "text": text}
        )

    def _soon(self, call: Callable[[str, Json], Awaitable[Any]], method: str, parameters: Json) -> None:
        """Makes a call on which nothing depends."""

        async def attempt() -> None:
            try:
                await call(method, parameters)
            except (BusError, ConnectorError, Unavailable) as error:
                self._bot.context.log.debug("%s failed: %s", method, error)

        # The connector may have stopped before the question did.
        with suppress(RuntimeError):
            self._tasks.start_soon(attempt)
