"""One turn's requests to the model, and the tool calls between them."""

from __future__ import annotations

import base64
import logging
import re
from functools import partial
from typing import Any

import attrs

from agentmesh.builtin.openai.completion import Completion, ToolCall
from agentmesh.builtin.openai.endpoint import Endpoint
from agentmesh.builtin.openai.failures import Invalid, Overflow
from agentmesh.builtin.openai.history import History
from agentmesh.builtin.openai.patience import Patience
from agentmesh.builtin.openai.thinking import without_thinking
from agentmesh.builtin.openai.usage import figures
from agentmesh.connector import AgentError, Refused, Turn, Unavailable

_STANDARD = frozenset({"role", "content", "tool_calls", "tool_call_id", "id", "type", "function"})
_AT_ITS_LIMIT = ("length", "model_length", "max_tokens", "model_context_window_exceeded")
_CUT_OFF = dict.fromkeys(_AT_ITS_LIMIT, "at the model's token limit") | {
    "content_filter": "by the provider's content filter"
}
#: The templates of these models open the thinking, so their text has only the closing tag.
_THINKER = re.compile(r"deepseek.?r1|qwq|thinking", re.IGNORECASE)


@attrs.define(kw_only=True)
class Model:
    """What all turns of an agent share."""

    endpoint: Endpoint
    #: The fields of every request.
    request: dict[str, Any]
    system: str
    #: 0 offers no tools.
    max_tool_rounds: int
    #: As the user says. With None, it goes by the model's latest answer.
    starts_thinking: bool | None
    log: logging.Logger
    began_in_thought: bool = attrs.field(init=False)

    @began_in_thought.default
    def _going_by_its_name(self) -> bool:
        return bool(_THINKER.search(self.request["model"]))


@attrs.define
class Conversation:
    """Asks the model until it answers in words."""

    _model: Model
    _turn: Turn
    _history: History
    _patience: Patience
    _messages: list[dict[str, Any]] = attrs.field(init=False, factory=list)
    _draft: str = attrs.field(init=False, default="")
    #: The length of the text that the draft was made from.
    _drafted: int = attrs.field(init=False, default=0)
    _over_budget: Refused | None = attrs.field(init=False, default=None)

    async def answer(self) -> str:
        completion = await self._converse()
        text, reason = self._answer_in(completion), completion.finish_reason
        if not text.strip() and reason not in (None, "stop"):
            raise AgentError(f"The model ended with no answer (finish_reason: {reason}).")
        await self._history.save(text)
        return _marked(text, _CUT_OFF[reason]) if reason in _CUT_OFF else text

    async def _converse(self) -> Completion:
        turn, rounds, body = self._turn, self._model.max_tool_rounds, dict(self._model.request)
        if rounds and turn.tools.specs:
            body["tools"] = [{"type": "function", "function": attrs.asdict(s)} for s in turn.tools.specs]
        self._messages.append({"role": "user", "content": _content(turn)})
        completion = await self._request(body)
        if self._had_no_room(completion) and self._history.drop_oldest(1 / 2):
            completion = await self._request(body)
        while completion.calls and "tools" in body:
            if not rounds:
                limit = self._model.max_tool_rounds
                raise AgentError(f"The model kept calling tools (max_tool_rounds = {limit}).")
            self._messages.append(completion.as_sent())
            self._draft, self._drafted = "", 0
            for call in completion.calls:
                result = await self._run(call)
                self._messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if not (rounds := rounds - 1):
                body["tool_choice"] = "none"
            try:
                completion = await self._request(body)
            except Unavailable as error:
                # Tools have run, so the turn can't wait and begin again.
                raise AgentError(str(error)) from None
        return completion

    async def _request(self, body: dict[str, Any]) -> Completion:
        model = self._model
        system = [{"role": "system", "content": model.system}] if model.system else []

        async def attempt() -> Completion:
            self._require_budget()
            messages = [*system, *self._history.messages(), *self._messages]
            return await model.endpoint.complete(body | {"messages": messages}, self._show, self._count)

        while True:
            try:
                return await self._patience.request(attempt)
            except Overflow as error:
                if not self._history.drop_oldest(1 / 4):
                    raise AgentError(
                        f"{error} Even with no history, this turn is more than the model takes. "
                        "Send less, or give the model a larger context."
                    ) from None
            except Invalid as error:
                if not self._drop_fields_refused_by(error):
                    raise

    def _drop_fields_refused_by(self, error: Invalid) -> bool:
        """Some servers, and gateways before them, don't take back a field that they have sent."""
        parts = [*self._messages, *(call for said in self._messages for call in said.get("tool_calls", ()))]
        refused = [(part, key) for part in parts for key in part.keys() - _STANDARD if error.refuses(key)]
        for part, key in refused:
            del part[key]
        return bool(refused)

    async def _run(self, call: ToolCall) -> str:
        self._require_budget()
        if (arguments := call.parsed()) is None:
            return "The arguments must be one JSON object. Try again."
        await self._turn.progress(call.name, kind="tool")
        result = await self._turn.tools.call(call.name, arguments)
        if call.name == "ask_user":
            self._history.note_answer(str(arguments.get("question")), result)
        return result

    def _require_budget(self) -> None:
        if self._over_budget:
            raise self._over_budget

    async def _count(self, completion: Completion) -> None:
        spend = partial(self._turn.spend, model=self._model.request["model"])
        try:
            try:
                await spend(**figures(completion.usage))
            except ValueError as error:
                self._model.log.warning("The usage of a request counts as unknown: %s", error)
                await spend()
        except Refused as refusal:
            # An answer that is paid for still goes out.
            self._over_budget = refusal

    async def _show(self, completion: Completion) -> None:
        # Each draft reads the whole text, so a long one is not made again for every token.
        if abs(len(completion.text) - self._drafted) <= self._drafted // 200:
            await self._turn.progress("")
            return
        self._drafted, starts_thinking = len(completion.text), self._starts_thinking(completion)
        draft = without_thinking(completion.text, whole=False, starts_thinking=starts_thinking).text
        if self._draft and not draft:
            # What was shown has turned out to be thinking, and only other text takes its place.
            draft = "…"
        shown, self._draft = self._draft, draft
        await self._turn.progress("" if draft == shown else draft)

    def _answer_in(self, completion: Completion) -> str:
        whole = completion.finish_reason not in _CUT_OFF
        answer = without_thinking(
            completion.text, whole=whole, starts_thinking=self._starts_thinking(completion)
        )
        if whole or answer.began_in_thought:
            self._model.began_in_thought = answer.began_in_thought
        return answer.text

    def _starts_thinking(self, completion: Completion) -> bool:
        said = self._model.starts_thinking
        return (self._model.began_in_thought if said is None else said) and not completion.thinks_apart

    def _had_no_room(self, completion: Completion) -> bool:
        """A history that only just fits is no error, but leaves no room to think, now or in a later turn."""
        is_capped = not {"max_tokens", "max_completion_tokens"}.isdisjoint(self._model.request)
        ran_out = completion.finish_reason in _AT_ITS_LIMIT and not is_capped
        return ran_out and not completion.calls and not self._answer_in(completion).strip()


def _content(turn: Turn) -> str | list[dict[str, Any]]:
    urls = [
        f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}" for file in turn.attachments
    ]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": turn.prompt}, *images] if images else turn.prompt


def _marked(text: str, how: str) -> str:
    in_code = sum(line.lstrip().startswith("```") for line in text.splitlines()) % 2
    return text.rstrip() + ("\n```" if in_code else "") + f"\n\n[Cut off {how}.]"
