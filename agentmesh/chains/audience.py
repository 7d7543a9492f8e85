"""Progress and approvals, which go straight to whoever is listening for the origin."""

from __future__ import annotations

import secrets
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
_CHECK_EVERY = 2.0
_TIME_TO_SPEAK_UP = 5.0
# For a channel to be restarted, or taken over by another node.
_TIME_TO_RETURN = 120.0


@attrs.frozen
class _Listener:
    """One stretch of listening for approvals."""

    id: str = ""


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
    if (card := bus.roster.directory.card(progress.agent)) and (card.display_name or card.avatar):
        progress = attrs.evolve(progress, display_name=card.display_name, avatar=card.avatar)
    await bus.signals.send(f"progress.{of(channel, progress.chain)}", progress)


async def request_approval(bus: Bus, approval: Approval) -> Verdict:
    to, verdict = of(approval.origin.via, approval.chain), None
    try:
        with anyio.move_on_after(approval.timeout):
            verdict = await _ask_until_answered(bus, to, approval)
    finally:
        with anyio.CancelScope(shield=True):
            await bus.signals.send(f"withdrawal.{to}", _Withdrawal(approval.id))
    return verdict is not None and verdict.approved and ("always" if verdict.always else True)


async def _ask_until_answered(bus: Bus, to: str, approval: Approval) -> _Verdict | None:
    """Nothing stores an approval, so when its listener goes, the next one is asked."""

    async def find_listener() -> _Listener | None:
        return await bus.signals.ask(f"listener.{to}", _Listener(), _Listener, timeout=_TIME_TO_SPEAK_UP)

    async def watch(listener: _Listener, asking: anyio.CancelScope) -> None:
        while not await bus.signals.nobody_serves(f"listener.{listener.id}", listener):
            await anyio.sleep(_CHECK_EVERY)
        with anyio.move_on_after(_TIME_TO_RETURN if approval.origin.via else 0):
            while await bus.signals.nobody_serves(f"listener.{to}", listener):
                await anyio.sleep(_CHECK_EVERY)
        asking.cancel()

    while True:
        async with background() as asking:
            if listener := await find_listener():
                asking.start_soon(watch, listener, asking.cancel_scope)
            return await bus.signals.ask(f"approval.{to}", approval, _Verdict, timeout=approval.timeout)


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

    async def speak_up(_: _Listener) -> _Listener:
        return listener

    listener = _Listener(secrets.token_hex(8))
    async with (
        bus.signals.listen(f"withdrawal.{to}", _Withdrawal, withdraw),
        bus.signals.serve([f"approval.{to}"], Approval, decide),
        bus.signals.serve([f"listener.{to}", f"listener.{listener.id}"], _Listener, speak_up),
    ):
        yield
