"""Backups made and restored in the test's own process."""

from contextlib import asynccontextmanager

from agentmesh.backup import archive
from agentmesh.backup.restore import restore
from agentmesh.backup.save import back_up
from agentmesh.bus.bus import open_bus
from agentmesh.settings import NatsSettings


async def save(mesh, path, **options):
    return await back_up(mesh._config, path, **options)


async def put_back(mesh, path):
    with archive.reading(path) as reader:
        return await restore(mesh._config, reader)


@asynccontextmanager
async def bus_of(url, name):
    async with open_bus(NatsSettings(url=url), name) as bus:
        yield bus


def tree(folder):
    """Everything below a folder, to compare."""
    return {
        str(path.relative_to(folder)): (
            str(path.readlink())
            if path.is_symlink()
            else (path.stat().st_mode, path.is_file() and (path.read_bytes(), int(path.stat().st_mtime)))
        )
        for path in folder.rglob("*")
    }
