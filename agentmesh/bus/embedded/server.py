"""The embedded server: a supervised nats-server child, with its store in the state folder."""

from __future__ import annotations

import json
import secrets
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import attrs
from anyio.abc import Process

from agentmesh import values
from agentmesh.bus.embedded import program, upkeep, watchdog
from agentmesh.bus.embedded.folder import Address, Folder
from agentmesh.bus.embedded.program import find_server
from agentmesh.bus.nats.credentials import load_identity
from agentmesh.bus.nats.disk import EmbeddedSettings
from agentmesh.bus.nats.wire import DiskFull
from agentmesh.config.private_file import write_private
from agentmesh.errors import BusError, ConfigError, NotRunning, describe
from agentmesh.redaction import get_logger, register_secret
from agentmesh.settings import NatsSettings
from agentmesh.tasks import background

__all__ = ["embedded_server", "find_server", "running_server"]

logger = get_logger(__name__)

_ANY_PORT = -1
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
# The server's own bound is three quarters of what is free when it starts, however much is freed later.
_NO_BOUND = 2**60
_FIRST_WITH_SYNC = (2, 10, 0)
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@asynccontextmanager
async def embedded_server(
    state_dir: Path, settings: NatsSettings, *, durable: bool = True
) -> AsyncIterator[NatsSettings]:
    """Runs a server, and yields the settings that reach it.

    With ``durable``, a server from 2.10 on has each message on disk before it acknowledges it.
    """
    host, port = _listening_address(settings)
    path = find_server()
    sync = await program.version_of(path) >= _FIRST_WITH_SYNC and durable
    folder = Folder(state_dir)
    try:
        folder.check_format()
    except OSError as error:
        raise folder.unusable(error) from None
    folder.disk.spend_reserve_if_needed()
    _require_room(folder)
    async with folder.claimed() as lock:
        server = _Server(path, folder, lock, sync=sync)
        try:
            address = await server.start(settings, host, port)
            if durable:
                folder.disk.restore_reserve()
            reach = _settings_for(address, folder)
            async with background() as tasks:
                tasks.start_soon(partial(upkeep.keep_up, reach, keep_reserve=durable, on_stuck=server.kill))
                tasks.start_soon(server.restart_when_it_dies, address)
                yield reach
        finally:
            await server.stop()


def running_server(state_dir: Path, settings: NatsSettings) -> NatsSettings:
    """The settings that reach the server of a mesh that some process is running."""
    if settings.url:
        return settings
    folder = Folder(state_dir)
    try:
        folder.check_format()
        address = folder.read_address() if folder.is_claimed() else None
    except OSError as error:
        raise folder.unusable(error) from None
    if address is None:
        raise NotRunning(f"No mesh is running on {folder.state_dir}. Start one with `agentmesh up`.")
    _require_room(folder)
    return _settings_for(address, folder)


def _require_room(folder: Folder) -> None:
    if folder.disk.is_exhausted():
        raise DiskFull(folder.disk.problem())


class _Server:
    """The nats-server of one state folder, through all of its restarts."""

    def __init__(self, path: Path, folder: Folder, lock: int, *, sync: bool) -> None:
        self._path = path
        self._folder = folder
        self._lock = lock
        self._sync = sync
        self._process: Process | None = None
        self._stuck = False

    async def start(self, settings: NatsSettings, host: str, port: int) -> Address:
        # Reusing the last run's port and token lets its clients reconnect.
        last = self._folder.read_address()
        token = settings.token or (last.token if last and last.generated else secrets.token_urlsafe(32))
        register_secret(token)
        address = Address(
            host=host,
            port=port or (last.port if last else _ANY_PORT),
            token=token,
            generated=not settings.token,
            tls=settings.listen is not None,
        )
        try:
            await anyio.to_thread.run_sync(self._folder.compare_checksums)
            if address.tls and settings.tls_cert and settings.tls_key:
                # Copies, so that a renewal can't part the server from the clients that pin it.
                write_private(self._folder.certificate, settings.tls_cert.read_bytes())
                write_private(self._folder.key, settings.tls_key.read_bytes())
            try:
                address = await self._launch(address)
            except program.PortTaken as error:
                if port or address.port == _ANY_PORT:
                    raise ConfigError(f"{error} Free that address, or change [nats] listen.") from None
                address = await self._launch(attrs.evolve(address, port=_ANY_PORT))
            self._folder.write_address(address)
        except OSError as error:
            raise self._folder.unusable(error) from None
        return address

    async def restart_when_it_dies(self, address: Address) -> None:
        pause = _FIRST_PAUSE
        while True:
            if self._process is not None:
                started = anyio.current_time()
                status = await self._process.wait()
                if status == watchdog.WRITE_FAILED or self._stuck:
                    logger.error(
                        "nats-server could not write to the disk that holds %s. It starts again once there "
                        "is room.",
                        self._folder.state_dir,
                    )
                else:
                    logger.warning("nats-server ended with status %s; starting it again", status)
                self._stuck = False
                await self.stop()
                if anyio.current_time() - started > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._folder.disk.spend_reserve_if_needed()
            while self._folder.disk.is_exhausted():
                await anyio.sleep(upkeep.LOOK_EVERY)
            try:
                await self._launch(address)
            except (BusError, OSError) as error:
                logger.error("%s Trying again in %g s.", describe(error), pause)

    def kill(self) -> None:
        """For a server that stores nothing more. It is started again like one that died."""
        if self._process is not None and self._process.returncode is None:
            self._stuck = True
            program.kill(self._process)

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            await program.stop(process)

    async def _launch(self, address: Address) -> Address:
        self._process, port = await program.start(self._path, self._folder, self._config(address), self._lock)
        return attrs.evolve(address, port=port)

    def _config(self, address: Address) -> str:
        folder = self._folder
        jetstream = {"store_dir": str(folder.path), "max_file_store": _NO_BOUND}
        if self._sync:
            jetstream["sync_interval"] = "always"
        config = {
            "host": address.host,
            "port": address.port,
            "ports_file_dir": str(folder.path),
            "pid_file": str(folder.path / "server.pid"),
            # The default timeouts of 2 s turn clients away on a busy machine.
            "authorization": {"token": address.token, "timeout": 10},
            "jetstream": jetstream,
        }
        if address.tls:
            config["tls"] = {"cert_file": str(folder.certificate), "key_file": str(folder.key), "timeout": 10}
        # The server's syntax includes JSON, but for its \u escapes.
        return json.dumps(config, indent=2, ensure_ascii=False)


def _listening_address(settings: NatsSettings) -> tuple[str, int]:
    """Port 0 means any."""
    if settings.listen is None:
        return "127.0.0.1", 0
    if missing := [key for key in ("token", "tls_cert", "tls_key") if not getattr(settings, key)]:
        raise ConfigError(
            f"[nats] listen opens the mesh to other machines, so it needs {' and '.join(missing)} as well."
        )
    load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), settings)
    try:
        return values.host_and_port(settings.listen)
    except ValueError as error:
        raise ConfigError(f"[nats] listen: {error}") from None


def _settings_for(address: Address, folder: Folder) -> EmbeddedSettings:
    register_secret(address.token)
    host = _LOOPBACK_OF.get(address.host, address.host)
    place = f"[{host}]:{address.port}" if ":" in host else f"{host}:{address.port}"
    scheme, certificate = ("tls", folder.certificate) if address.tls else ("nats", None)
    return EmbeddedSettings(
        url=f"{scheme}://{place}", token=address.token, tls_ca=certificate, disk=folder.disk
    )
