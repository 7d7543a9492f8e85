"""JSON-RPC over one WebSocket to ``hermes serve``."""

from __future__ import annotations

import itertools
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import attrs
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from agentmesh.connector import AgentError, Unavailable

Json = dict[str, Any]

# Some calls wait up to 30 s for Hermes to build the session's agent.
_CALL_TIMEOUT = 60.0
_INQUIRY_TIMEOUT = 20.0
_MAX_BACKLOG = 10_000


class Dropped(Unavailable):
    """The loss of a socket: it closed, or Hermes stopped answering on it."""


class Rejected(AgentError):
    """An error with which Hermes answered a call."""

    def __init__(self, method: str, error: Json) -> None:
        super().__init__(f"Hermes refused {method}: {error.get('message')}")
        self.code = error.get("code")


@attrs.frozen
class Event:
    """Something that Hermes said or asked of its own accord."""

    type: str
    session: str | None
    payload: Json
    #: The JSON-RPC id, if this is a request. Hermes 0.19 asks by events, and later ones by requests.
    request: str | int | None = None


class Link:
    """One socket to Hermes.

    One task at a time reads, by ``call`` or ``receive``. Any task may ``post``, ``respond`` or ``inquire``.
    """

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._ids = itertools.count(1)
        self._inquiries: dict[int, Callable[[Json], None]] = {}
        #: Events that arrived during a call.
        self.backlog: deque[Event] = deque()

    async def call(self, method: str, **params: object) -> Json:
        with anyio.move_on_after(_CALL_TIMEOUT):
            call = await self.post(method, **params)
            while True:
                frame = await self._read()
                if event := _event(frame):
                    self.backlog.append(event)
                    if len(self.backlog) > _MAX_BACKLOG:
                        raise AgentError(f"Hermes sent over {_MAX_BACKLOG} events and no answer to {method}.")
                elif frame.get("id") == call:
                    if "error" in frame:
                        raise Rejected(method, _table(frame["error"]))
                    return _table(frame.get("result"))
        raise Dropped(f"Hermes did not answer {method} in {_CALL_TIMEOUT:g} s.")

    async def inquire(self, method: str, **params: object) -> Json:
        """A call beside the task that reads. The result is empty if Hermes refuses, or gives none."""
        call, result, answered = next(self._ids), {}, anyio.Event()

        def take(frame: Json) -> None:
            result.update(_table(frame.get("result")))
            answered.set()

        self._inquiries[call] = take
        try:
            with anyio.move_on_after(_INQUIRY_TIMEOUT), suppress(Dropped):
                await self._write({"id": call, "method": method, "params": params})
                await answered.wait()
        finally:
            del self._inquiries[call]
        return result

    async def receive(self) -> Event:
        if self.backlog:
            return self.backlog.popleft()
        while not (event := _event(await self._read())):
            pass
        return event

    async def post(self, method: str, **params: object) -> int:
        """Makes a call without waiting for its answer."""
        call = next(self._ids)
        await self._write({"id": call, "method": method, "params": params})
        return call

    async def respond(self, request: Event, result: Json | None) -> None:
        """Answers a request; None says that we don't handle its kind."""
        unknown = {"error": {"code": -32601, "message": "method not found"}}
        await self._write({"id": request.request} | (unknown if result is None else {"result": result}))

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._socket.close()

    async def _write(self, frame: Json) -> None:
        try:
            await self._socket.send(json.dumps({"jsonrpc": "2.0"} | frame, ensure_ascii=False))
        except ConnectionClosed as error:
            raise Dropped(f"The connection to Hermes closed ({error}).") from None

    async def _read(self) -> Json:
        # recv() doesn't yield while frames are waiting, and a flood must not keep cancellation out.
        await anyio.lowlevel.checkpoint()
        try:
            frame = _table(json.loads(await self._socket.recv()))
        except ValueError:
            return {}
        except ConnectionClosed as error:
            if error.sent and error.sent.code == 1009:
                raise AgentError("Hermes sent a frame that is too large. Start afresh with /new.") from None
            raise Dropped(f"The connection to Hermes closed ({error}).") from None
        if "method" not in frame and isinstance(call := frame.get("id"), int) and call in self._inquiries:
            self._inquiries[call](frame)
        return frame


def _event(frame: Json) -> Event | None:
    method, params = frame.get("method"), _table(frame.get("params"))
    if method == "event":
        return Event(str(params.get("type")), params.get("session_id"), _table(params.get("payload")))
    if method and "id" in frame:
        return Event(f"{method}.request", params.get("session_id"), params, frame["id"])
    return None


def _table(value: object) -> Json:
    return value if isinstance(value, dict) else {}
