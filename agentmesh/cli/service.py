"""``agentmesh service``"""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import exits, options, output, reach
from agentmesh.errors import MeshError, NotRunning, UsageError

if TYPE_CHECKING:
    from agentmesh.config.model import Config
    from agentmesh.service.manager import Service

_TIME_TO_START = 60.0
_POLL = 0.3


def service(
    context: typer.Context, as_json: options.Json = False, config: options.ConfigPath = None
) -> Awaitable[int] | None:
    """Keep the mesh running, with systemd or launchd."""
    return None if options.has_subcommand(context) else status(None, as_json, config)


async def install(
    file: options.ConfigArgument = None,
    only: options.Only = None,
    just_print: Annotated[bool, typer.Option("--print", help="Only show the service's file.")] = False,
    config: options.ConfigPath = None,
) -> None:
    """Run `agentmesh up` as your own user's service, now and at each login.

    Run it again to restart the service with this shell's PATH and this agentmesh.
    """
    from agentmesh.config import load_config
    from agentmesh.service.job import Job, left_behind

    reach.require_person("install a service")
    ours, names = _service(file, config), options.names(only)
    # A handler's module may print when it is imported.
    with redirect_stdout(sys.stderr):
        loaded = load_config(ours.config, only=names)
    job = Job.of(loaded, names)
    for warning in left_behind(job, loaded):
        output.note(("warning", "yellow"), f": {warning}")
    if just_print:
        output.verbatim(ours.definition(job))
        return
    await _require_a_clear_way(ours, loaded)
    await ours.install(job)
    output.say(("Installed ", "green"), f"{ours.file}.")
    pid = await _started(ours)
    output.say(f"The mesh is running (process {pid})." if pid else "The mesh is still starting.")
    _say_more(ours)


async def status(
    file: options.ConfigArgument = None, as_json: options.Json = False, config: options.ConfigPath = None
) -> int:
    """Say whether the service is installed, and whether it runs."""
    from agentmesh.service.manager import State

    ours, state = _service(file, config), State()
    if installed := ours.file.exists():
        await ours.require_manager()
        state = await ours.state()
    if as_json:
        where = {"name": ours.name, "file": str(ours.file), "installed": installed}
        output.say_json(where | {"pid": state.pid, "exit_code": state.exit_code})
    elif not installed:
        output.say(f"{ours.config} has no service. `agentmesh service install` makes one.")
    else:
        if state.pid:
            output.say(f"{ours.name} is ", ("running", "green"), f" (process {state.pid}).")
        else:
            cause = f" It ended with exit code {state.exit_code}." if state.exit_code else ""
            cure = "`agentmesh service install` starts it."
            output.say(f"{ours.name} is ", ("not running", "bold red"), f".{cause} {cure}")
        output.say(f"Its file: {ours.file}")
        _say_more(ours)
    return exits.Code.OK if state.pid else exits.Code.FAILED


async def remove(file: options.ConfigArgument = None, config: options.ConfigPath = None) -> None:
    """Stop the service and remove it. mesh.toml, .env and the state stay."""
    reach.require_person("remove a service")
    ours = _service(file, config)
    if not ours.file.exists():
        output.say(f"{ours.config} has no service.")
        return
    await ours.require_manager()
    await ours.remove()
    output.say(("Removed ", "green"), f"{ours.name}.")


def _service(file: Path | None, config: Path | None) -> Service:
    from agentmesh.config.source import named_config
    from agentmesh.service import service_of

    # The file need not be there: a service may outlive it.
    return service_of(named_config(options.one_file(file, config)))


async def _require_a_clear_way(ours: Service, config: Config) -> None:
    from agentmesh.bus.embedded.folder import Folder

    if os.geteuid() == 0 and ours.config.stat().st_uid != 0:
        raise UsageError(
            f"{ours.config} is another user's, and its agents would run as root. "
            "Run this as the user who owns Hermes and OpenClaw, without sudo."
        )
    await ours.require_manager()
    assert config.mesh.state_dir is not None
    if Folder(config.mesh.state_dir).is_claimed() and not (await ours.state()).pid:
        raise UsageError(
            f"Another mesh is running on {config.mesh.state_dir}. Stop that `agentmesh up`, and try again."
        )


async def _started(ours: Service) -> int | None:
    """The process's id, once it answers as a node. To the manager, one that is about to fail runs too."""
    import anyio

    with anyio.move_on_after(_TIME_TO_START):
        while True:
            state = await ours.state()
            if state.pid in await _nodes(ours.config):
                return state.pid
            if state.exit_code and not state.pid:
                raise NotRunning(
                    f"The service ended with exit code {state.exit_code}. `{ours.log_command}` shows why. "
                    "Mend that, and install it again."
                )
            await anyio.sleep(_POLL)
    return None


async def _nodes(config: Path) -> list[int]:
    try:
        async with reach.stored_mesh(config) as client:
            return [node.pid for node in (await client.status()).nodes]
    except MeshError:
        return []


def _say_more(ours: Service) -> None:
    output.say("Its log: ", (ours.log_command, "bold"))
    if advice := ours.advice():
        output.say((advice, "yellow"))
