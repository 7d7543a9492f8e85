"""The client with no ``await``. One background thread runs it, and any number of threads may share it."""

from __future__ import annotations

import atexit
import inspect
import math
import os
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager, ExitStack, aclosing, suppress
from functools import partial, wraps
from os import PathLike
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import anyio
from anyio import from_thread, to_thread

from agentmesh.calls.sources import calling_turn
from agentmesh.client import client as asynchronous
from agentmesh.client.connect import Nats
from agentmesh.client.connect import connect as connect_async
from agentmesh.client.streams import Update, relayed
from agentmesh.control.failed import Failed
from agentmesh.control.history import History
from agentmesh.control.people import People
from agentmesh.errors import UsageError
from agentmesh.events import Event
from agentmesh.result import Result
from agentmesh.routing.directory import AgentCard

__all__ = ["Client", "connect"]

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")

_Async = asynchronous.Client


def connect(
    config: str | PathLike[str] | AbstractAsyncContextManager[_Async] | None = None,
    *,
    nats: Nats = None,
    name: str | None = None,
) -> Client:
    """As ``agentmesh.connect``. Given a ``Mesh``, it runs that too, until the client is closed."""
    if not isinstance(config, AbstractAsyncContextManager):
        return Client(connect_async(config, nats=nats, name=name))
    if nats or name:
        raise UsageError("Give connect() a Mesh or nats=, not both.")
    return Client(config)


class _Loop:
    """The background thread, with the client that it has entered."""

    def __init__(self, opening: AbstractAsyncContextManager[_Async]) -> None:
        self._process: int | None = os.getpid()
        with ExitStack() as stack:
            self._portal = stack.enter_context(from_thread.start_blocking_portal())
            self.client = stack.enter_context(self._portal.wrap_async_context_manager(opening))
            stack.callback(self._end_calls)
            self._stack = stack.pop_all()
        self._calls: set[Any] = set()
        atexit.register(self.close)

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        self._check()
        future = self._portal.start_task_soon(work)
        self._calls.add(future)
        try:
            return future.result()
        except CancelledError:
            raise UsageError("The client was closed during this call.") from None
        finally:
            # After Ctrl-C.
            future.cancel()
            self._calls.discard(future)

    def iterate(self, source: AsyncIterable[T]) -> Generator[T, None, None]:
        async def produce(send: Callable[[T], Awaitable[None]]) -> None:
            async with aclosing(cast("AsyncGenerator[T, None]", aiter(source))) as items:
                async for item in items:
                    await send(item)

        items, end = relayed(produce), object()
        try:
            while (item := self.call(partial(_next, items, end))) is not end:
                yield item
        finally:
            # RuntimeError: Ctrl-C has cancelled the read, which closes it anyway.
            with suppress(UsageError, RuntimeError):
                self.call(items.aclose)

    def close(self, *error: Any) -> None:
        if self._process == os.getpid():
            self._process = None
            atexit.unregister(self.close)
            self._stack.__exit__(*(error or (None, None, None)))

    def _end_calls(self) -> None:
        for future in list(self._calls):
            future.cancel()

    def _check(self) -> None:
        if self._process is None:
            raise UsageError("The client is closed.")
        if self._process != os.getpid():
            raise UsageError("A client doesn't survive a fork. Connect in each process.")
        # The turn belongs to another event loop, and a call that forgot it would shed its limits.
        if (turn := calling_turn.get()) and turn[0] == self.client._services.tokens:
            raise UsageError("Inside a turn, use turn.ask or turn.send.")


async def _next(items: Any, end: object) -> Any:
    return await anext(items, end)


def _in_threads(keywords: dict[str, Any]) -> dict[str, Any]:
    """Each plain callback runs in a thread, so it may block, and may call the client."""

    async def call(callback: Callable[[Any], Any], argument: Any) -> Any:
        limiter = anyio.CapacityLimiter(math.inf)
        return await to_thread.run_sync(callback, argument, abandon_on_cancel=True, limiter=limiter)

    plain = (
        k for k, v in keywords.items() if k.startswith("on_") and v and not inspect.iscoroutinefunction(v)
    )
    return keywords | {name: partial(call, keywords[name]) for name in plain}


def _blocking(
    method: Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Blocking, P], T]:
    @wraps(method)
    def blocking(self: _Blocking, /, *arguments: Any, **keywords: Any) -> Any:
        return self._loop.call(partial(method, self._target, *arguments, **_in_threads(keywords)))

    return blocking


class _Blocking:
    """An object whose methods run on the background thread."""

    def __init__(self, loop: _Loop, target: Any) -> None:
        self._loop = loop
        self._target = target


class _Failed(_Blocking):
    """What was set aside."""

    list = _blocking(Failed.list)
    get = _blocking(Failed.get)
    retry = _blocking(Failed.retry)
    discard = _blocking(Failed.discard)


class _History(_Blocking):
    """The chains within ``retention``."""

    find = _blocking(History.find)
    get = _blocking(History.get)
    file = _blocking(History.file)


class _People(_Blocking):
    """Who is allowed on the channels."""

    invite = _blocking(People.invite)
    list = _blocking(People.list)
    remove = _blocking(People.remove)


class Client(_Blocking):
    """What ``agentmesh.sync.connect`` gives: the methods of ``agentmesh.Client``, blocking."""

    def __init__(self, opening: AbstractAsyncContextManager[_Async]) -> None:
        loop = _Loop(opening)
        super().__init__(loop, loop.client)
        self.failed = _Failed(loop, loop.client.failed)
        self.people = _People(loop, loop.client.people)

    ask: Callable[..., Result] = _blocking(_Async.ask)
    result: Callable[..., Result] = _blocking(_Async.result)
    send = _blocking(_Async.send)
    questions = _blocking(_Async.questions)
    answer = _blocking(_Async.answer)
    steer = _blocking(_Async.steer)
    resume = _blocking(_Async.resume)
    post = _blocking(_Async.post)
    stop = _blocking(_Async.stop)
    reset = _blocking(_Async.reset)
    sessions = _blocking(_Async.sessions)
    status = _blocking(_Async.status)
    usage = _blocking(_Async.usage)

    def stream(self, agent: str, text: str, **keywords: Any) -> Generator[Update, None, None]:
        return self._loop.iterate(self._loop.client.stream(agent, text, **_in_threads(keywords)))

    def follow(self, chain: str) -> Generator[Update, None, None]:
        async def produce(send: Callable[[Update], Awaitable[None]]) -> None:
            async with self._loop.client.follow(chain) as updates:
                async for update in updates:
                    await send(update)

        return self._loop.iterate(relayed(produce))

    def events(self, **keywords: Any) -> Generator[Event, None, None]:
        return self._loop.iterate(self._loop.client.events(**keywords))

    @property
    def agents(self) -> tuple[AgentCard, ...]:
        return self._loop.client.agents

    @property
    def history(self) -> _History:
        return _History(self._loop, self._loop.client.history)

    def close(self) -> None:
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._loop.close(*error)
