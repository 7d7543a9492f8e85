"""Progress and approvals, which go straight to whoever is listening for the origin."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.layout import token
from agentmesh.chat import Approval, Progress, Verdict
from agentmesh.redaction import get_logger
from agentmesh.tasks import background

log = get_logger("agentmesh")

OnProgress = Callable[[Progress], Awaitable[object]]
OnApproval = Callable[[Approval], Awaitable[Verdict]]

_PROGRESS_BUFFER = 256


@attrs.frozen
class _Verdict:
    """A person's answer to an approval."""

    approved: bool
    always: bool = False


@attrs.frozen
class _Withdrawal:
    """Says that an approval is no longer waited for."""

    approval: str


def of(channel: str | None, chain: str) -> str:
    return f"channel.{token(channel)}" if channel else f"chain.{token(chain)}"


async def show(bus: Bus, progress: Progress) -> None:
    channel = progress.origin.via and bus.roster.directory.voice(progress.agent, progress.origin)
    await bus.signals.send(f"progress.{of(channel, progress.chain)}", progress)


async def request_approval(bus: Bus, approval: Approval) -> Verdict:
    to = of(approval.origin.via, approval.chain)
    try:
        verdict = await bus.signals.ask(f"approval.{to}", approval, _Verdict, timeout=approval.timeout)
    finally:
        with anyio.CancelScope(shield=True):
            await bus.signals.send(f"withdrawal.{to}", _Withdrawal(approval.id))
    return verdict is not None and verdict.approved and ("always" if verdict.always else True)


@asynccontextmanager
async def listening(
    bus: Bus, to: str, on_progress: OnProgress | None, on_approval: OnApproval | None
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if on_progress:
            await stack.enter_async_context(_showing(bus, to, on_progress))
        if on_approval:
            await stack.enter_async_context(_approving(bus, to, on_approval))
        yield


@asynccontextmanager
async def _showing(bus: Bus, to: str, on_progress: OnProgress) -> AsyncIterator[None]:
    send, receive = anyio.create_memory_object_stream[Progress](_PROGRESS_BUFFER)

    def offer(progress: Progress) -> None:
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError):
            send.send_nowait(progress)

    async def relay() -> None:
        async for progress in receive:
            try:
                await on_progress(progress)
            except Exception:
                log.exception("Showing progress failed")

    with send, receive:
        async with background() as tasks, bus.signals.listen(f"progress.{to}", Progress, offer):
            tasks.start_soon(relay)
            yield


@asynccontextmanager
async def _approving(bus: Bus, to: str, on_approval: OnApproval) -> AsyncIterator[None]:
    asking: dict[str, anyio.CancelScope] = {}

    async def decide(approval: Approval) -> _Verdict:
        try:
            with anyio.move_on_after(approval.timeout) as asking[approval.id]:
                verdict = await on_approval(approval)
                return _Verdict(verdict is True or verdict == "always", always=verdict == "always")
        except Exception:
            log.exception("Asking for an approval failed, which denies it")
        finally:
            asking.pop(approval.id, None)
        return _Verdict(False)

    def withdraw(withdrawal: _Withdrawal) -> None:
        if scope := asking.get(withdrawal.approval):
            scope.cancel()

    async with (
        bus.signals.listen(f"withdrawal.{to}", _Withdrawal, withdraw),
        bus.signals.serve([f"approval.{to}"], Approval, decide),
    ):
        yield
