"""Long calls, for hosts that give up on a tool after a fixed time, whatever progress it shows."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable, Hashable

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.turn import ToolSpec

KEEP_WAITING = ToolSpec(
    "keep_waiting",
    "Goes on waiting for the answer to a call that gave you a ticket.",
    {"type": "object", "properties": {"ticket": {"type": "string"}}, "required": ["ticket"]},
)
#: How long a model may take to come back with its ticket.
_GRACE = 300.0


@attrs.define
class _Call:
    """A call that outlives the request which made it."""

    scope: anyio.CancelScope = attrs.Factory(anyio.CancelScope)
    ended: anyio.Event = attrs.Factory(anyio.Event)
    result: str = "Cancelled."
    error: Exception | None = None


class Waits:
    """Answers with a ticket before the host gives up, and keeps the call going for the model's return."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._calls: dict[tuple[Hashable, str], _Call] = {}

    async def begin(self, caller: Hashable, work: Callable[[], Awaitable[str]], patience: float) -> str:
        ticket = secrets.token_hex(4)
        self._calls[caller, ticket] = call = _Call()
        self._tasks.start_soon(self._run, (caller, ticket), call, work)
        return await self.resume(caller, ticket, patience)

    async def resume(self, caller: Hashable, ticket: str, patience: float) -> str:
        """Cancelling this cancels the call."""
        if (call := self._calls.get((caller, ticket))) is None:
            return "Refused: no call has this ticket any more. Make the call again if you still need it."
        call.scope.deadline = anyio.current_time() + patience + _GRACE
        with anyio.move_on_after(patience) as wait:
            try:
                await call.ended.wait()
            finally:
                if call.ended.is_set() or not wait.cancel_called:
                    call.scope.cancel()
        if not call.ended.is_set():
            return (
                f'No answer yet, and nothing is wrong. Call {KEEP_WAITING.name} with the ticket "{ticket}".'
            )
        if call.error:
            raise call.error
        return call.result

    async def _run(self, key: tuple[Hashable, str], call: _Call, work: Callable[[], Awaitable[str]]) -> None:
        with call.scope:
            try:
                call.result = await work()
            except Exception as error:
                call.error = error
            finally:
                call.ended.set()
            await anyio.sleep_forever()  # Until the result is fetched, or given up.
        del self._calls[key]
