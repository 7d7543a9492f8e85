"""``agentmesh up``"""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Collection
from contextlib import AsyncExitStack
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import dashboard, exits, options, output
from agentmesh.errors import MeshError, describe, innermost

if TYPE_CHECKING:
    from agentmesh.cli.hangups import Hangups
    from agentmesh.cli.logs import Log
    from agentmesh.config.model import Config
    from agentmesh.node.node import Node

# Enough to hand running turns back, so that the next process need not wait for their locks.
_TIME_TO_HAND_BACK = 1.0
# At the default of 700, a few turns that begin together set off a collection that finds nothing.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class LogFormat(StrEnum):
    """The values of ``--log-format``."""

    TEXT = "text"
    JSON = "json"


def up(
    file: options.ConfigArgument = None,
    only: options.Only = None,
    log_format: Annotated[LogFormat, typer.Option(help="How the log is written.")] = LogFormat.TEXT,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log details too.")] = False,
    config: options.ConfigPath = None,
) -> int | None:
    """Run a mesh's agents and channels.

    Ctrl-C or SIGTERM lets running turns finish for [mesh] shutdown_grace. A second signal stops at once.
    SIGHUP reloads the file.
    """
    # Until the event loop takes the signals over there is nothing to wind down.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from agentmesh.cli.hangups import Hangups

        hangups = Hangups()
        import logging

        from agentmesh.cli import interrupts, logs
        from agentmesh.config import load_config

        handler = logs.Log(as_json=log_format is LogFormat.JSON)
        handler.install(logging.DEBUG if verbose else logging.INFO)
        try:
            names = options.names(only)
            loaded = load_config(options.one_file(file, config), only=names)
            interrupts.run(_serve(loaded, names, handler, hangups, show_link=log_format is LogFormat.TEXT))
        finally:
            handler.release_held()
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if log_format is LogFormat.TEXT:
            raise
        logs.log.error("%s", describe(error), exc_info=not isinstance(innermost(error), MeshError))
        return exits.of_error(error)
    return exits.Code.OK


async def _serve(
    config: Config, only: Collection[str] | None, handler: Log, hangups: Hangups, *, show_link: bool
) -> None:
    import anyio
    import attrs

    from agentmesh.cli.interrupts import interruptible
    from agentmesh.cli.logs import log
    from agentmesh.cli.reloader import Reloader
    from agentmesh.mesh import run_mesh
    from agentmesh.node.handlers import HandlerCode
    from agentmesh.settings import HttpSettings
    from agentmesh.tasks import background

    log.info("Starting the mesh %r from %s", config.mesh.name, config.path)
    config = attrs.evolve(config, http=config.http or HttpSettings())
    code = HandlerCode(config.base_dir)
    async with background() as watching, AsyncExitStack() as stack:
        watching.start_soon(hangups.watch)
        node = await stack.enter_async_context(run_mesh(config, [handler.log_event]))
        with interruptible():
            log.info(
                "The dashboard is at %s. `agentmesh dashboard` prints the link with its token.", node.url
            )
            if show_link and node.url and sys.stderr.isatty():
                token = node.services.tokens.for_acting(node.dashboard_token)
                output.note("Open ", (dashboard.link(node.url, token), "underline"))
            # What was made at the start stays, and with many agents each collection would walk it all.
            gc.collect()
            gc.freeze()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            async with background() as tasks:
                reloader = Reloader(node, only, code)
                await tasks.start(reloader.serve)
                _announce(node, handler)
                while True:
                    if await hangups.reload.wait(3600):
                        await reloader.reload()
        with interruptible() as draining:
            grace = node.config.mesh.shutdown_grace
            log.info("Stopping. Running turns have %g s to finish; a second signal stops at once.", grace)
            await node.drain(grace)
        if draining.cancel_called:
            with anyio.move_on_after(_TIME_TO_HAND_BACK):
                await node.drain(0)
    log.info("Stopped.")


def _announce(node: Node, handler: Log) -> None:
    connectors = node.status().connectors
    states = {
        state: [connector.name for connector in connectors if connector.state == state]
        for state in ("up", "standby", "down")
    }
    listed = "; ".join(f"{state}: {', '.join(names)}" for state, names in states.items() if names)
    handler.announce(f"The mesh is ready ({listed or 'no agents or channels here'})", url=node.url, **states)
