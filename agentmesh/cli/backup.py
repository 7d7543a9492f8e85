"""``agentmesh backup`` and ``agentmesh restore``"""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from agentmesh.cli import options, output, reach
from agentmesh.errors import UsageError


async def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The archive to write, a zip file.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Write all that the mesh has stored to one file. The mesh may be running."""
    from agentmesh.backup.save import back_up
    from agentmesh.config import load_config

    reach.require_person("back up the mesh")
    path = _a_file(file)
    manifest = await back_up(load_config(config, only=()), path, replace=force)
    size = path.stat().st_size
    if as_json:
        output.say_json({"file": file, "mesh": manifest.mesh, "time": manifest.time, "bytes": size})
    else:
        output.say(f"Backed up the mesh {manifest.mesh!r} to {file} ({size:,} bytes).")
    output.note(
        "It holds secrets, unencrypted: every message and file, connectors' keys, and the key to agents' "
        "tokens. Keep it as you would a password. It does not hold mesh.toml, .env or the hosts' own "
        "histories."
    )


async def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An archive that `backup` wrote.")],
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Put a backup into an empty state folder, or on a NATS server that lacks this mesh."""
    from agentmesh.backup import archive
    from agentmesh.backup.restore import restore
    from agentmesh.config import load_config

    reach.require_person("restore a mesh")
    found = load_config(config, only=())
    with archive.reading(_a_file(file)) as reader:
        waiting, manifest = await restore(found, reader), reader.manifest
    if as_json:
        output.say_json({"file": file, "mesh": manifest.mesh, "time": manifest.time, "waiting": waiting})
        return
    moment = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(manifest.time))
    mail = output.counted(waiting, "waiting message")
    output.say(f"Restored the mesh {manifest.mesh!r} as of {moment}, with {mail}.")
    output.say("Stop the mesh that it came from, and then run `agentmesh up`.")


def _a_file(name: str) -> Path:
    if name == "-":
        raise UsageError("A backup can't go through a pipe. Name a file.")
    # A Path would drop the slash, and the archive would get the folder's name.
    if name.endswith("/"):
        raise UsageError(f"{name} names a folder. Name the archive, such as {name}mesh-backup.zip.")
    return Path(name)
