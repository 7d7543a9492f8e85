"""The side of a reload that runs in ``up``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

import anyio
import attrs
from anyio import to_thread
from anyio.abc import SocketStream, TaskStatus

from agentmesh.cli import reload_socket
from agentmesh.cli.logs import log
from agentmesh.cli.reload_socket import GO, GONE, Answer
from agentmesh.config import changes
from agentmesh.config.changes import Change
from agentmesh.config.loader import Files
from agentmesh.config.model import Config
from agentmesh.config.tables import key_path
from agentmesh.errors import ConfigError, MeshError, UsageError, describe, innermost
from agentmesh.node.handlers import HandlerCode, agents_using
from agentmesh.node.node import Node
from agentmesh.redaction import redact
from agentmesh.settings import HttpSettings

# While the command hears the file's other nodes. One that was suspended must not hold up every later reload.
_TIME_FOR_GO = 120.0


class Reloader:
    """Has a node take its file again. Reloads take turns, and each reads the file when its turn comes."""

    def __init__(self, node: Node, only: Collection[str] | None, code: HandlerCode) -> None:
        assert node.config.path
        self._node = node
        self._path = node.config.path
        self._only = only
        self._code = code
        self._turn = anyio.Lock()

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Answers ``agentmesh reload``."""
        state_dir, is_listening = self._node.config.mesh.state_dir, False
        assert state_dir
        try:
            with suppress(OSError):
                for stream in await reload_socket.connect_to_all(state_dir, self._path):
                    await stream.aclose()
            async with reload_socket.listening(state_dir, self._path) as listener:
                is_listening = True
                task_status.started()
                await listener.serve(self._attend)
        except* OSError as error:
            log.warning("`agentmesh reload` can't reach this process; SIGHUP can. %s", describe(error))
        if not is_listening:
            task_status.started()

    async def reload(self, confirm: Callable[[], Awaitable[None]] | None = None) -> Answer:
        """``confirm`` is awaited once the file is known to be good, and calls the reload off by raising."""
        try:
            async with self._turn:
                answer = await self._reload(confirm)
        except ConfigError as error:
            answer = Answer(problems=tuple(map(redact, error.problems)))
        except Exception as error:
            if not isinstance(innermost(error), MeshError):
                log.exception("A reload failed")
            answer = Answer(failure=redact(describe(error)))
        for problem in filter(None, (*answer.problems, answer.failure)):
            log.error("Not reloaded: %s", problem)
        return answer

    async def _attend(self, stream: SocketStream) -> None:
        async def confirm() -> None:
            with anyio.move_on_after(_TIME_FOR_GO), suppress(*GONE):
                await reload_socket.send(stream, Answer())
                if await stream.receive() == GO:
                    return
            raise UsageError("the command has called it off.")

        async with stream:
            with suppress(*GONE):
                if await stream.receive() == GO:
                    await reload_socket.send(stream, await self.reload(confirm))

    async def _reload(self, confirm: Callable[[], Awaitable[None]] | None) -> Answer:
        node, files = self._node, Files.read(self._path)
        # An editor empties a file before it writes it, and taking that would set all waiting mail aside.
        if (node.config.agents or node.config.channels) and not files.document.keys() & {
            "agents",
            "channels",
        }:
            raise ConfigError(
                f"{self._path} has no agents and no channels. If it was being saved, reload again. "
                "To stop them all, stop `agentmesh up`."
            )
        # An error puts the variables and the modules back as they were.
        with files.env.lent(), self._code.renewed() as renewed:
            # A slow import must not cost the running turns their locks.
            config = await to_thread.run_sync(self._load, files, abandon_on_cancel=True)
            await node.check(config)
            found = changes.between(node.config, config, agents_using(renewed, config))
            if confirm:
                await confirm()
            await node.take(config, {change.table for change in found if change.restarts})
        log.info("Reloaded %s: %s.", self._path, "; ".join(map(str, found)) or "nothing has changed")
        return self._outcome(found)

    def _load(self, files: Files) -> Config:
        only = self._only
        if only is not None:
            # Here a name that the file lacks is no slip of the pen: it was removed.
            named = files.load(only=())
            only = [name for name in only if name in named.agents or name in named.channels]
        config = files.load(only)
        return attrs.evolve(config, http=config.http or HttpSettings())

    def _outcome(self, found: Sequence[Change]) -> Answer:
        started = {change.table for change in found if change.restarts or change.kind == "added"}
        runners = (*self._node.agents.values(), *self._node.channels.values())
        leaving = self._node.runners.leaving
        return Answer(
            changes=tuple(found),
            finishing=dict(Counter(runner.agent.card.name for runner in leaving for _ in runner.turns)),
            down={
                status.name: status.problem
                for status in (runner.status() for runner in runners)
                if status.state == "down" and key_path(f"{status.role}s", status.name) in started
            },
        )
