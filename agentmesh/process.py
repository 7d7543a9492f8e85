"""Child processes for connectors: no shell, bounded output, and nothing left behind."""

from __future__ import annotations

import codecs
import errno
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
import attrs
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from agentmesh.envelope import MAX_TEXT_BYTES
from agentmesh.errors import AgentError, ConnectorError
from agentmesh.redaction import redact

__all__ = ["Child", "Finished", "run", "spawn"]

_GRACE = 3.0
_POLL = 0.05
_TAIL_BYTES = 16_384
# Only a process that left the group can hold a pipe open for longer.
_LAST_OUTPUT = 2.0
# Its input ends when this process dies, however it dies. It gets two numbers, and never anyone's text.
_GUARD = 'read _; kill -TERM -"$1" && sleep "$2" && kill -KILL -"$1"'


class Child:
    """A running program, the leader of its own process group."""

    def __init__(self, process: Process, grace: float) -> None:
        assert process.stdin and process.stdout
        self.pid: int = process.pid
        self.stdin: ByteSendStream = process.stdin
        self.stdout: ByteReceiveStream = process.stdout
        self._process = process
        self._grace = grace
        self._tail = b""
        self._drained = anyio.Event()
        self._ended = False
        self._on_stderr: Callable[[], None] = lambda: None

    @property
    def returncode(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        return self._process.returncode

    @property
    def stderr(self) -> str:
        """The end of what it has written to standard error, without secrets."""
        return redact(self._tail.decode(errors="replace"))

    async def wait(self) -> int:
        """Waits for the program to exit. What it leaves running is ended, and ``stderr`` is then whole."""
        # Process.wait() may also wait for the pipes, which the program's own children can hold open.
        while (returncode := self.returncode) is None:
            with anyio.move_on_after(_POLL):
                await self._process.wait()
        await self._end()
        with anyio.move_on_after(_LAST_OUTPUT):
            await self._drained.wait()
        return returncode

    async def _drain(self) -> None:
        assert self._process.stderr
        async for chunk in self._process.stderr:
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
            self._on_stderr()
        self._drained.set()

    async def _end(self) -> None:
        # The number of an empty group may go to a stranger, so this happens once.
        if self._ended:
            return
        groups = _signal(_family({self.pid}), signal.SIGTERM)
        with anyio.move_on_after(self._grace, shield=True):
            while groups:
                await anyio.sleep(_POLL)
                groups = _signal(_family(groups), 0)
        _signal(groups, signal.SIGKILL)
        self._ended = True


@attrs.frozen
class Finished:
    """What a program left when it exited."""

    returncode: int
    stdout: str
    #: Only the end of it.
    stderr: str

    @property
    def ending(self) -> str:
        """How it ended, as the rest of a sentence that opens with its name."""
        if self.returncode >= 0:
            return f"exited with status {self.returncode}"
        return f"was ended by signal {-self.returncode} ({signal.strsignal(-self.returncode)})"


@asynccontextmanager
async def spawn(
    command: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    grace: float = _GRACE,
) -> AsyncIterator[Child]:
    """Starts a program with its input and output on pipes. ``env`` is its whole environment.

    At the end of the block, and also if this process is killed, the program's whole group gets SIGTERM
    and, ``grace`` seconds later, SIGKILL. A daemon that it detached is left alone.

    Raises ``ConnectorError`` if the program can't be started.
    """
    await anyio.lowlevel.checkpoint()
    # A cancellation in the middle of starting would kill the program but not its group.
    with anyio.CancelScope(shield=True):
        process = await _start(command, cwd, env)
    child = Child(process, grace)
    guard = None
    try:
        with anyio.CancelScope(shield=True):
            guard = await _start_guard(child.pid, grace)
        with _ungrouped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(child._drain)
                yield child
                await child._end()
                tasks.cancel_scope.cancel()
    finally:
        await child._end()
        if guard:
            with suppress(ProcessLookupError):
                guard.kill()
            await _close(guard)
        await _close(process)


async def run(
    command: Sequence[str],
    *,
    input: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    max_output: int = MAX_TEXT_BYTES,
    on_output: Callable[[str], Awaitable[None]] | None = None,
    grace: float = _GRACE,
) -> Finished:
    """Runs a program to its end, as ``spawn`` does. Meanwhile ``on_output`` gets the output so far.

    It gets that again when the program writes to standard error.

    Raises ``AgentError`` if it writes more than ``max_output`` bytes. Bytes that aren't UTF-8 become U+FFFD.
    """
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    output = ""
    grown = anyio.Event()
    reading = anyio.CancelScope()

    async def feed(child: Child) -> None:
        # A program is free not to read its input.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
            await child.stdin.send(input)
            await child.stdin.aclose()

    async def watch(child: Child) -> None:
        await child.wait()
        reading.deadline = anyio.current_time() + _LAST_OUTPUT

    async def report() -> None:
        nonlocal grown
        while on_output:
            await grown.wait()
            grown = anyio.Event()
            await on_output(output)

    async with spawn(command, cwd=cwd, env=env, grace=grace) as child, anyio.create_task_group() as tasks:
        # Standard error is a sign of work too.
        child._on_stderr = lambda: grown.set()
        tasks.start_soon(feed, child)
        tasks.start_soon(watch, child)
        tasks.start_soon(report)
        size = 0
        with reading:
            async for chunk in child.stdout:
                size += len(chunk)
                if size > max_output:
                    raise AgentError(
                        f"{Path(command[0]).name} wrote more than {max_output} bytes of output, "
                        "and was stopped. Have it put long results in a file."
                    )
                output += decoder.decode(chunk)
                grown.set()
        returncode = await child.wait()
        tasks.cancel_scope.cancel()
    return Finished(returncode, output + decoder.decode(b"", final=True), child.stderr)


async def _start(command: Sequence[str], cwd: Path | None, env: Mapping[str, str] | None) -> Process:
    program = command[0]
    if cwd is not None and not cwd.is_dir():
        raise ConnectorError(f"Can't run {program!r} in {cwd}: there is no such folder. Create it.")
    try:
        return await anyio.open_process(list(command), cwd=cwd, env=env, start_new_session=True)
    except FileNotFoundError:
        raise ConnectorError(
            f"The program {program!r} was not found, or the interpreter on its first line was not. "
            "Install it, or give its full path in `command`."
        ) from None
    except PermissionError:
        raise ConnectorError(
            f"{program!r} is not executable. Use chmod +x, or put its interpreter first in `command`."
        ) from None
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            raise ConnectorError(
                f"{program!r} is not a program. Give it a #! line, or put its interpreter first in `command`."
            ) from None
        if error.errno == errno.E2BIG:
            raise AgentError(
                f"The arguments are too long for {program!r}. Pass long text on standard input."
            ) from None
        raise AgentError(f"Can't start {program!r}: {error.strerror}.") from None


async def _start_guard(group: int, grace: float) -> Process | None:
    """A small process that ends the group if we are killed before we can. None where there is no sh."""
    with suppress(FileNotFoundError):
        return await anyio.open_process(
            ["/bin/sh", "-c", _GUARD, "agentmesh-guard", str(group), f"{grace:g}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        )
    return None


def _signal(groups: set[int], number: int) -> set[int]:
    """Signals process groups, and returns those that were there."""
    reached = set()
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for zombies
            os.killpg(group, number)
            reached.add(group)
    return reached


def _family(groups: set[int]) -> set[int]:
    """The groups that still live, and on Linux those that their members started, as shell tools do."""
    if not Path("/proc/self/stat").exists():
        return groups
    living = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, *ids = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z":
                living.append((int(folder.name), *map(int, ids)))
    members: dict[int, int] = {}
    while found := {
        pid: group
        for pid, parent, group, session in living
        if pid not in members and (group in groups or session in groups or parent in members)
    }:
        members |= found
    return set(members.values())


async def _close(process: Process) -> None:
    with anyio.move_on_after(_LAST_OUTPUT, shield=True), suppress(ProcessLookupError, ConnectionError):
        await process.aclose()


@contextmanager
def _ungrouped() -> Iterator[None]:
    """Lets a lone error through as itself, so that callers can catch it with a plain ``except``."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
