"""One run of one agent on one message, as the agent sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, Protocol

import attrs

from agentmesh.envelope import Attachment, Kind, Origin
from agentmesh.errors import AgentError, Reason
from agentmesh.result import Message


class Store(Protocol):
    """JSON values on the bus, which outlive the process. A value may take up to 500 KB.

    ``expires="always"`` says that a key never holds a lasting value. It saves the request that looks for one.
    """

    async def get(self, key: str, *, expires: Literal["always"] | None = None) -> Any:
        """The value, or None."""

    async def put(self, key: str, value: Any, *, expires: bool | Literal["always"] = False) -> None:
        """Keeps the value for good or, with ``expires``, for the mesh's ``retention``."""

    async def delete(self, key: str) -> None: ...


@attrs.frozen
class ToolSpec:
    """A mesh tool, as a model is offered it."""

    name: str
    description: str
    #: A JSON Schema.
    parameters: Mapping[str, Any]


class TurnTools(Protocol):
    """How a connector ties its agent's calls of the mesh tools to this turn's chain."""

    @property
    def specs(self) -> Sequence[ToolSpec]: ...

    @property
    def url(self) -> str | None:
        """The MCP endpoint (streamable HTTP), for a connector with the ``mcp`` trait."""

    @property
    def token(self) -> str:
        """A bearer token that stands for this session, in this turn and in later ones."""

    async def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        """Runs a tool. A refusal is ordinary text that says why."""

    def bind(self, host_session: str) -> None:
        """Says that calls which the host stamps with this session of its own come from this turn."""

    def expect(self, name: str, arguments: Mapping[str, Any]) -> None:
        """Says that this turn is making this call, for hosts whose calls carry only the agent's token."""


class ReplyText(str):
    """The answer of another agent, or of a person: its text, with its files as ``attachments``."""

    attachments: tuple[Attachment, ...] = ()
    #: After ``ask(output=)``, the answer as that type.
    output: Any = None


@attrs.frozen(kw_only=True)
class Figures:
    """The arguments of one ``turn.spend``, as they were given."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: Decimal | float | None = None
    model: str | None = None


class TurnHost(Protocol):
    """The mesh's side of a turn."""

    @property
    def memory(self) -> Store: ...

    @property
    def tools(self) -> TurnTools: ...

    @property
    def will_rerun(self) -> bool: ...

    async def ask(self, agent: str, text: str, attachments: Sequence[Attachment]) -> ReplyText: ...

    async def send(self, agent: str, text: str, attachments: Sequence[Attachment]) -> None: ...

    async def progress(self, text: str, kind: Literal["text", "tool"]) -> None: ...

    async def approve(self, question: str, kind: str | None, timeout: float | None) -> bool: ...

    async def ask_user(self, question: str, options: Sequence[str] | None) -> ReplyText | None: ...

    async def spend(self, figures: Figures) -> None: ...


@attrs.frozen
class Reply:
    """An answer that carries files. A plain ``str`` does for one that doesn't."""

    text: str = ""
    attachments: Sequence[Attachment] = ()


@attrs.frozen(kw_only=True)
class Turn:
    """One run of one agent on one message."""

    #: The same on a rerun, and unique otherwise. A turn that starts again for a correction has a new one.
    id: str
    #: 1, or more if the turn was cut off before.
    attempt: int
    agent: str
    kind: Kind
    sender: str
    #: What the sender wrote. A request's corrections follow it.
    text: str
    #: What a model should get: the text behind a sender label, with context and a closing hint.
    prompt: str
    attachments: Sequence[Attachment]
    origin: Origin
    #: Changes when the session starts afresh.
    session_key: str
    chain: str
    #: How many more turns may follow this one in a row.
    hops_left: int
    #: The most seconds that this turn may work. Waiting for an agent or a person doesn't count.
    timeout: float
    #: The message that began the chain.
    request: Message = attrs.field()
    #: What the person who began the chain has said since, with ``/steer``. The prompt has them too.
    corrections: tuple[str, ...] = ()
    #: The ``id`` that it had before any correction made it start again.
    first_id: str = attrs.Factory(lambda turn: turn.id, takes_self=True)
    #: How many more turns the chain could be granted when this one began. None outside a mesh.
    turns_left: int | None = None
    _host: TurnHost = attrs.field(repr=False, eq=False)

    @request.default
    def _own_message(self) -> Message:
        """For a turn that a connector's test makes."""
        return Message(
            id=self.id,
            kind=self.kind,
            sender=self.sender,
            recipient=self.agent,
            text=self.text,
            hops_left=self.hops_left + 1,
            reason=None,
            parent=None,
            time=0.0,
            files=tuple(file.name for file in self.attachments),
        )

    @property
    def memory(self) -> Store:
        """Values that belong to this session, such as the agent's own id for it."""
        return self._host.memory

    @property
    def tools(self) -> TurnTools:
        return self._host.tools

    @property
    def will_rerun(self) -> bool:
        """Whether it is being cancelled only to be run again, as at a shutdown, and not stopped."""
        return self._host.will_rerun

    async def ask(
        self, agent: str, text: str, *, attachments: Sequence[Attachment] = (), output: Any = None
    ) -> ReplyText:
        """Waits for another agent's answer; "" if it stays silent.

        Raises ``Refused`` at a limit, ``AgentError`` if the other fails, and ``UnknownAgent``.
        With ``output``, an answer that is not of that type is sent back once.
        """
        if output is None:
            return await self._host.ask(agent, text, attachments)
        from agentmesh.output import Misfit, Shape

        shape = Shape(output)
        request = shape.request(text)
        for _ in range(2):
            answer = await self._host.ask(agent, request, attachments)
            try:
                answer.output = shape.parse(answer)
                return answer
            except Misfit as misfit:
                request, why = shape.second_request(text, answer, misfit), misfit.notice(agent)
        raise AgentError(why, reason=Reason.BAD_OUTPUT)

    async def send(self, agent: str, text: str, *, attachments: Sequence[Attachment] = ()) -> None:
        """Gives another agent a task. All of this turn's tasks come back as one later turn.

        Raises ``Refused`` at a limit, and ``UnknownAgent``.
        """
        await self._host.send(agent, text, attachments)

    async def progress(self, text: str, *, kind: Literal["text", "tool"] = "text") -> None:
        """Shows the origin the whole answer so far, or a line about a tool. Best effort, and cheap.

        Each call is a sign of work, also one with no text, which shows nothing.
        """
        await self._host.progress(text, kind)

    async def approve(self, question: str, *, kind: str | None = None, timeout: float | None = None) -> bool:
        """Applies the agent's ``approvals``. No answer, or no person to ask, means False.

        "Always" covers this session's later approvals of the same ``kind`` or, with none, the same words.
        ``timeout`` is for a host that won't wait as long as ``question_timeout``.
        """
        return await self._host.approve(question, kind, timeout)

    async def ask_user(self, question: str, options: Sequence[str] | None = None) -> ReplyText | None:
        """Asks the person who began the chain. None with nobody to ask, or no answer in time."""
        return await self._host.ask_user(question, options)

    async def spend(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cost: Decimal | float | None = None,
        model: str | None = None,
    ) -> None:
        """Reports what was used since the last call, and then raises ``Refused`` if a budget is used up.

        ``input_tokens`` includes the cache's, and ``cost`` is in dollars. Leave out what is not known.
        """
        await self._host.spend(
            Figures(
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cached_tokens=cached_tokens,
                cache_write_tokens=cache_write_tokens,
                cost=cost,
                model=model,
            )
        )
