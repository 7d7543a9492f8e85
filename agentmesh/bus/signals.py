"""Messages that nothing stores: progress, cancellations, and questions to whoever is there now."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

import anyio
from nats.aio.msg import Msg

from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.wire import NoAnswer, NoResponders, Wire, status_of
from agentmesh.bus.records.codec import Unreadable, decode, encode
from agentmesh.redaction import get_logger
from agentmesh.tasks import background

Q = TypeVar("Q")
A = TypeVar("A")

log = get_logger("agentmesh.bus")

#: The ``linger`` of a survey among the nodes that run one agent.
TIME_FOR_OTHER_REPLICAS = 0.15


class Signals:
    """Typed messages and questions on the mesh's live subjects."""

    def __init__(self, wire: Wire, layout: Layout) -> None:
        self._wire = wire
        self._layout = layout

    async def send(self, key: str, record: object) -> None:
        data = encode(record)
        # The server closes the connection of a client that sends too much.
        if len(data) < self._wire.client.max_payload:
            await self._wire.publish(self._layout.live(key), data)

    def listen(
        self, key: str, cls: type[Q], callback: Callable[[Q], None]
    ) -> AbstractAsyncContextManager[None]:
        def deliver(message: Msg) -> None:
            with suppress(Unreadable):
                callback(decode(cls, message.data))

        return self._wire.subscription(self._layout.live(key), deliver)

    @asynccontextmanager
    async def serve(
        self, keys: Sequence[str], cls: type[Q], answer: Callable[[Q], Awaitable[object]]
    ) -> AsyncIterator[None]:
        """Answers questions, many at once."""

        async def respond(message: Msg) -> None:
            try:
                await self._wire.publish(message.reply, encode(await answer(decode(cls, message.data))))
            except Exception:
                log.exception("Could not answer a question on %s", message.subject)

        def start(message: Msg) -> None:
            tasks.start_soon(respond, message)

        async with background() as tasks, AsyncExitStack() as stack:
            for key in keys:
                await stack.enter_async_context(self._wire.subscription(self._layout.live(key), start))
            yield

    async def ask(self, key: str, question: object, cls: type[A], *, timeout: float) -> A | None:
        """The first answer; None if nobody is there or nobody answers in time."""
        try:
            answer = await self._wire.request(self._layout.live(key), encode(question), timeout=timeout)
            return decode(cls, answer.data)
        except (NoAnswer, Unreadable):
            return None

    async def nobody_serves(self, key: str, question: object) -> bool:
        """Whether the server says that there is no subscriber."""
        try:
            await self._wire.request(self._layout.live(key), encode(question), timeout=1)
        except NoAnswer as error:
            return isinstance(error, NoResponders)
        return False

    async def survey(
        self,
        key: str,
        question: object,
        cls: type[A],
        *,
        timeout: float,
        linger: float,
        enough: Callable[[A], bool] = lambda _: False,
    ) -> list[A]:
        """All answers. Waits up to ``timeout`` for the first, and ``linger`` more for the others."""
        answers: list[A] = []
        inbox = self._wire.client.new_inbox()
        send, receive = anyio.create_memory_object_stream[Msg](math.inf)
        with send, receive:
            async with self._wire.subscription(inbox, send.send_nowait):
                await self._wire.publish(self._layout.live(key), encode(question), reply=inbox)
                with anyio.move_on_after(timeout) as waiting:
                    async for message in receive:
                        if status_of(message):
                            break
                        with suppress(Unreadable):
                            answers.append(decode(cls, message.data))
                            if enough(answers[-1]):
                                break
                            waiting.deadline = anyio.current_time() + linger
        return answers
