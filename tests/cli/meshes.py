"""Pieces of mesh.toml, and ways to look at a running mesh without starting a command."""

import json

import anyio

from agentmesh import connect
from tests.waiting import until_blocking

HTTP = '[http]\nlisten = "127.0.0.1:0"\n'


def agent(name, handler=None, **keys):
    keys = {"type": "python", "handler": f"tests.cli.agents:{handler or name}"} | keys
    return f"[agents.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def program(name, *command, **keys):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f'[agents.{name}]\ntype = "command"\ncommand = {json.dumps(command)}\n{keys}'


def with_client(rig, use):
    """Awaits ``use(client)``."""

    async def main():
        async with connect(rig.folder / "mesh.toml") as client:
            return await use(client)

    return anyio.run(main)


def result_of(rig, chain):
    return with_client(rig, lambda client: client.result(chain, timeout=60))


def started(rig, word):
    """Waits until the gate agent holds a message, and returns its chain."""
    path = rig.folder / f"{word}.started"
    return until_blocking(lambda: path.exists() and path.read_text(), 120)


def let_through(rig, word):
    (rig.folder / f"{word}.open").touch()
