"""An agent that is a Python function."""

from __future__ import annotations

import importlib
import inspect
import math
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any, ClassVar

import anyio
import attrs
from anyio import from_thread, to_thread

from agentmesh.connector import AgentConnector, AgentTraits, ConfigError, Context, Finding, Reply, Turn
from agentmesh.errors import describe


@attrs.define(eq=False)
class Python(AgentConnector):
    """``type = "python"``: a function of one ``Turn``."""

    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="shared", attachments="all", streaming=True, concurrency=64, time_to_stop=1
    )

    #: A function of one ``Turn``, or ``"module:function"``, imported from the folder of mesh.toml.
    handler: str | Callable[..., Any]
    _function: Callable[..., Any] | None = attrs.field(init=False, default=None)
    _threads: anyio.CapacityLimiter | None = attrs.field(init=False, default=None)

    def verify(self, base_dir: Path) -> None:
        self._function = self._function or _load(self.handler, base_dir)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self.verify(context.base_dir)
        # `concurrency` is the limit. anyio's shared 40 threads could all be waiting in `ask`.
        self._threads = anyio.CapacityLimiter(math.inf)
        yield

    async def check(self, context: Context) -> list[Finding]:
        self.verify(context.base_dir)
        return [Finding("ok", "The handler can be imported.")]

    async def take_turn(self, turn: Turn) -> Reply | str | None:
        function = self._function
        assert function is not None
        if inspect.iscoroutinefunction(function):
            returned = function(turn)
        else:
            returned = await to_thread.run_sync(
                _call_in_thread, function, turn, abandon_on_cancel=True, limiter=self._threads
            )
        reply: Reply | str | None = await returned if inspect.isawaitable(returned) else returned
        return reply


class _Threaded:
    """A turn for a plain ``def``: its methods, and those of its memory and tools, need no ``await``."""

    def __init__(self, target: object, thread: int) -> None:
        self._target = target
        self._thread = thread

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        # A lambda or a callable object can hand back a coroutine, which then runs on the loop.
        if threading.get_ident() != self._thread:
            return value
        if name in ("memory", "tools"):
            return _Threaded(value, self._thread)
        if inspect.iscoroutinefunction(value):
            return lambda *arguments, **keywords: from_thread.run(partial(value, *arguments, **keywords))
        return value


def _call_in_thread(function: Callable[..., Any], turn: Turn) -> Any:
    return function(_Threaded(turn, threading.get_ident()))


def _load(handler: str | Callable[..., Any], base_dir: Path) -> Callable[..., Any]:
    found: Any = handler
    if isinstance(handler, str):
        module, _, name = handler.partition(":")
        if not module or not name:
            raise ConfigError(f'handler: expected "module:function", got {handler!r}')
        if str(base_dir) not in sys.path:
            sys.path.insert(0, str(base_dir))
        importlib.invalidate_caches()
        try:
            found = reduce(getattr, name.split("."), importlib.import_module(module.removesuffix(".py")))
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"handler: can't import {handler!r} from {base_dir} ({describe(error)})"
            ) from None
    if not callable(found):
        raise ConfigError(f"handler: {handler!r} is not a function")
    return found  # type: ignore[no-any-return]
