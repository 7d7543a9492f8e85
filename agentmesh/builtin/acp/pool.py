"""The warm processes of one agent, and which of them takes a turn."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.builtin.acp import vitals
from agentmesh.builtin.acp.dialect import Launch
from agentmesh.builtin.acp.program import AcpProgram
from agentmesh.connector import AgentError, ConnectorError, Reason, Unavailable
from agentmesh.process import spawn

if TYPE_CHECKING:
    from agentmesh.builtin.acp.client import Client


@attrs.define
class Session:
    """A session as one process holds it."""

    id: str
    #: The last prompt got no answer.
    unanswered: bool = False
    #: The earlier history is gone, and no reply has said so yet.
    lost: bool = False
    #: There once the program is told to close the session, and set when it has.
    closing: anyio.Event | None = None


class Worker:
    """One process, from before it has started until it has ended."""

    def __init__(self) -> None:
        self.pid: int | None = None
        self.client: Client | None = None
        self.failure = "The agent was shut down."
        self.settled = anyio.Event()
        #: Cancelling this ends the process.
        self.life = anyio.CancelScope()
        self.turns = 0
        self.worn = False
        #: By session key. None is for a session that has moved on: the copy in this process is out of date.
        self.sessions: dict[str, Session | None] = {}
        #: By session key, the oldest first: each idle session, and when to close it.
        self.idle: dict[str, tuple[Session, float]] = {}
        self.idled = anyio.Event()

    @property
    def usable(self) -> bool:
        if self.life.cancel_called:
            return False
        return self.client is None or self.client.healthy

    async def started(self) -> Client:
        if not self.settled.is_set():
            await self.settled.wait()
        if self.client is None:
            raise AgentError(self.failure)
        return self.client


class Pool:
    """An agent's processes, and which of them holds each session."""

    def __init__(self, agent: AcpProgram, launch: Launch, log: logging.Logger, tasks: TaskGroup) -> None:
        self._agent = agent
        self._launch = launch
        self._log = log
        self._tasks = tasks
        self._workers: list[Worker] = []
        self._closing = False

    async def warm_up(self) -> None:
        await self._start().started()

    def close(self) -> None:
        self._closing = True
        for worker in self._workers:
            # Turns that are being cancelled need their process, to stop its tools.
            worker.life.deadline = anyio.current_time() + (self._agent.cancel_timeout if worker.turns else 0)

    @contextmanager
    def place(self, key: str) -> Iterator[Worker]:
        """Holds a place for one turn of this session."""
        if self._closing:
            raise Unavailable("The agent is shutting down.")
        worker = self._choose(key)
        for other in self._workers:
            if other is not worker and key in other.sessions:
                other.sessions[key] = None
        worker.idle.pop(key, None)
        worker.turns += 1
        worker.life.deadline = math.inf
        try:
            yield worker
        finally:
            worker.turns -= 1
            self._release(worker)
            self._rest(worker, key)

    def _choose(self, key: str) -> Worker:
        running = [worker for worker in self._workers if not worker.life.cancel_called]
        free = [
            worker
            for worker in running
            if worker.usable and worker.turns < self._agent.dialect.places and worker.sessions.get(key, True)
            # A killed process keeps its pipes open for a while, and a turn sent there would fail for nothing.
            if not (worker.client and vitals.is_dying(worker.pid))
        ]
        best = min(free, key=lambda worker: (worker.worn, key not in worker.sessions), default=None)
        if best and not best.worn:
            return best
        if idle := next((worker for worker in running if not worker.turns), None):
            idle.life.cancel()  # It is broken, or holds an old copy of the session and would answer from it.
            return self._start()
        if len(running) < self._agent.max_processes:
            return self._start()
        if best:
            return best
        raise AgentError(
            "The agent's processes are all busy. Try again later, or raise its `max_processes`.",
            reason=Reason.BUSY,
        )

    def _release(self, worker: Worker) -> None:
        # A program that can't load sessions loses them with its process, so only memory is reason enough.
        can_load = worker.client is None or worker.client.can_load
        crowded = can_load and len(worker.sessions) >= self._agent.max_sessions
        worker.worn = worker.worn or crowded or vitals.resident_bytes(worker.pid) > self._agent.max_memory
        if worker.turns:
            return
        if self._closing or not worker.usable:
            worker.life.cancel()
        elif worker.worn:
            self._log.info("Replacing process %s, after %d sessions", worker.pid, len(worker.sessions))
            worker.life.cancel()
            if not self._first():
                self._start()
        elif can_load and worker is not self._first():
            worker.life.deadline = anyio.current_time() + self._agent.idle_close

    def _rest(self, worker: Worker, key: str) -> None:
        """An open session may cost a process of its own. A closed one is loaded for its next turn."""
        client, session = worker.client, worker.sessions.get(key)
        if (
            not (client and client.can_close and client.can_load and session and session.id)
            or session.closing
        ):
            return
        worker.idle[key] = session, anyio.current_time() + self._agent.idle_close
        worker.idled.set()

    async def _close_idle(self, worker: Worker, client: Client) -> None:
        while True:
            worker.idled = anyio.Event()
            if not worker.idle:
                await worker.idled.wait()
                continue
            key, (session, due) = next(iter(worker.idle.items()))
            if len(worker.idle) <= self._agent.max_idle and anyio.current_time() < due:
                with anyio.CancelScope(deadline=due):
                    await worker.idled.wait()
                continue
            del worker.idle[key]
            session.closing = anyio.Event()
            try:
                await client.close_session(session.id)
            except AgentError as error:
                self._log.warning("Session %s could not be closed: %s", session.id, error)
            finally:
                session.closing.set()

    def _first(self) -> Worker | None:
        """The process that stays warm, however long it is idle."""
        return next((worker for worker in self._workers if worker.usable and not worker.worn), None)

    def _start(self) -> Worker:
        worker = Worker()
        self._workers.append(worker)
        self._tasks.start_soon(self._run, worker)
        return worker

    async def _run(self, worker: Worker) -> None:
        try:
            # A shutdown ends the process through its life, after the turns have been cancelled.
            with anyio.CancelScope(shield=True):
                await self._serve(worker)
        except (AgentError, ConnectorError) as error:
            worker.failure = str(error)
        finally:
            worker.settled.set()
            self._workers.remove(worker)
            if not self._closing and (first := self._first()):
                first.life.deadline = math.inf

    async def _serve(self, worker: Worker) -> None:
        agent, launch = self._agent, self._launch
        async with spawn(launch.command, cwd=launch.cwd, env=launch.env) as child:
            # The SDK takes a second to import. Meanwhile the child starts, and the mesh goes on.
            await anyio.to_thread.run_sync(import_module, "agentmesh.builtin.acp.client")
            from agentmesh.builtin.acp.client import Client

            worker.pid = child.pid
            client = Client(child, launch, agent, self._log)

            async def greet() -> None:
                await client.initialize()
                worker.client = client
                worker.settled.set()
                await self._close_idle(worker, client)

            with worker.life:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(greet)
                    try:
                        how = await client.watch()
                        self._log.warning("Process %s %s", child.pid, how)
                    finally:
                        await client.close()
                    if worker.client:
                        tasks.cancel_scope.cancel()


@asynccontextmanager
async def open_pool(agent: AcpProgram, launch: Launch, log: logging.Logger) -> AsyncIterator[Pool]:
    """A pool whose first process is ready. Raises ``ConnectorError`` if that one fails to start."""
    async with anyio.create_task_group() as tasks:
        pool = Pool(agent, launch, log, tasks)
        try:
            await pool.warm_up()
        except AgentError as error:
            failure = str(error)
        else:
            yield pool
            return
        finally:
            pool.close()
    raise ConnectorError(failure)
