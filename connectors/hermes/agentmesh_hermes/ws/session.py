"""One Hermes session on a socket of its own, so that no other session's call can hold it up."""

from __future__ import annotations

import logging
from contextlib import suppress

import anyio

from agentmesh.connector import AgentError, ConnectorError, Unavailable
from agentmesh_hermes.ws.link import Dropped, Json, Link, Rejected
from agentmesh_hermes.ws.questions import decline
from agentmesh_hermes.ws.server import Server

UNKNOWN_LIVE_ID = 4001
_UNKNOWN_STORED_ID = 4007
_BUSY = 4009
# Hermes chooses a session's tools and prompt by this, anew each time that it loads the session.
_SOURCE = "tool"
# How long a turn that nobody asked for may keep a message waiting.
_PATIENCE = 10.0
_FAREWELL = 5.0


class Session:
    """One Hermes session, on a connection of its own."""

    def __init__(self, server: Server, log: logging.Logger) -> None:
        self._server = server
        self._log = log
        self._link: Link | None = None
        #: Hermes's id for the loaded session, which dies with the server.
        self.live: str | None = None
        #: Its id for the history.
        self.stored: str | None = None
        #: Whether a history was lost, and the person has yet to be told.
        self.is_lost = False

    @property
    def link(self) -> Link:
        if self._link is None:
            raise Dropped("The connection to Hermes closed.")
        return self._link

    async def call(self, method: str, **params: object) -> Json:
        return await self.link.call(method, session_id=self.live, **params)

    async def open(self, stored: str | None, cwd: str | None) -> Json:
        """Loads or creates the session, and leaves it idle. Returns its state, which is empty if new."""
        if self._link is not None:
            with suppress(Dropped):  # The socket may have died while it was idle.
                return await self._open(stored, cwd)
        await self.redial()
        return await self._open(stored, cwd)

    async def _open(self, stored: str | None, cwd: str | None) -> Json:
        if stored is not None:
            self.stored = stored
            try:
                return await self._settle()
            except Rejected as error:
                if error.code != _UNKNOWN_STORED_ID:
                    await self.close()  # A loaded session remembers that its agent could not be built.
                    raise
                self._log.warning("Hermes no longer has session %s; starting a new one.", stored)
                self.is_lost = True
        if self.live is not None:
            await self.call("session.close")
        created = await self.link.call("session.create", source=_SOURCE, **({"cwd": cwd} if cwd else {}))
        self.live, self.stored = _ids(created, "stored_session_id")
        return {}

    async def redial(self) -> None:
        await self.hang_up()
        self._link = await self._server.dial()

    async def resume(self) -> Json:
        """The session's state. Its events come to this socket from now on."""
        state = await self.link.call("session.resume", session_id=self.stored, source=_SOURCE)
        self.live, self.stored = _ids(state, "session_key")
        return state

    async def rest(self) -> None:
        """Between turns: declines the questions of turns that Hermes starts itself, and drops their text."""
        with suppress(Dropped, AgentError):
            while True:
                event = await self.link.receive()
                await decline(self.link, event)
                if event.type == "message.complete" and event.payload.get("status") == "complete":
                    self._log.info("Hermes spoke unasked in session %s; that stays there.", self.stored)
        await self.hang_up()

    async def interrupt(self) -> None:
        """Stops the running turn, if Hermes can be reached soon."""
        with (
            anyio.move_on_after(_FAREWELL, shield=True),
            suppress(Unavailable, AgentError, ConnectorError),
        ):
            try:
                await self.call("session.interrupt")
            except Dropped:
                await self.redial()
                await self.call("session.interrupt")

    async def close(self, *, force: bool = False) -> None:
        """Frees the session's worker and keeps its history. One that stays busy may be another node's."""
        with anyio.move_on_after(_FAREWELL, shield=True), suppress(Dropped, AgentError):
            while not force and await self._busy():
                await anyio.sleep(0.2)
            await self.call("session.close")
        self.live = None
        await self.hang_up()

    async def hang_up(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.close()

    async def _busy(self) -> bool:
        # Unlike resume, this doesn't take the session's events away from whoever has them.
        loaded = (await self.link.call("session.active_list")).get("sessions", [])
        return any(row["id"] == self.live and row["status"] in ("working", "waiting") for row in loaded)

    async def _settle(self) -> Json:
        """Waits until no turn runs: events carry no turn id, and Hermes would merge the two prompts."""
        deadline = anyio.current_time() + _PATIENCE
        pause = 0.05
        while True:
            state = await self.resume()
            while self.link.backlog:
                await decline(self.link, self.link.backlog.popleft())
            history = state.get("messages") or []
            if not state.get("running"):
                if not history or history[-1].get("role") != "user":
                    return state
                # A failed or cancelled turn left its prompt, which Hermes would glue to the next one.
                try:
                    await self.call("session.undo")
                    return state | {"messages": history[:-1]}
                except Rejected as error:
                    if error.code != _BUSY:
                        raise
            # A run that waits on a question has lost whoever could answer it, as after a node's death.
            elif state.get("status") == "waiting" or anyio.current_time() > deadline:
                await self.call("session.interrupt")
            await anyio.sleep(pause)
            pause = min(pause * 2, 1.0)


def _ids(result: Json, stored_key: str) -> tuple[str, str]:
    live, stored = result.get("session_id"), result.get(stored_key)
    if not (isinstance(live, str) and isinstance(stored, str)):
        raise AgentError("The server gave no session id. Is `url` really the address of `hermes serve`?")
    return live, stored
