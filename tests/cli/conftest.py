import socket

import pytest

from tests.cli.meshes import HTTP, agent, program
from tests.cli.rig import COMMAND, Rig


@pytest.fixture(scope="session")
def mesh(tmp_path_factory):
    """One running mesh for all tests that leave it as it is. ``mesh.node`` is its ``up``."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tables = [
        "[mesh]\nmax_hops = 4\nshutdown_grace = 0\n",
        HTTP,
        agent("echo", triggers=["用hermes", "echo:"], may_post=["api:ann"], description="Repeats"),
        agent("filer", "echo", triggers=["用hermes来完成"], results_dir="results"),
        agent("gate", triggers=["gate:"], results_dir="results"),
        agent("broken", triggers=["broken:"]),
        *map(agent, ["who", "boss", "away", "mute", "painter", "careful"]),
        agent("author", triggers=["author:"]),
        *map(agent, ["curious", "steered", "relay"]),
        *(agent(name, "ring") for name in ["rock", "paper", "scissors"]),
        program("absent", "./no-such-program"),
        program(
            "shell",
            "sh",
            "-c",
            'unset AGENTMESH_CONFIG; "$@" ask echo a && "$@" dispatch echo:b',
            "sh",
            *COMMAND,
        ),
        f'[channels.api]\ntype = "websocket"\nlisten = "127.0.0.1:{port}"\ntoken = "api-secret"\n',
    ]
    rig = Rig(tmp_path_factory.mktemp("mesh"), "".join(tables))
    rig.websocket = f"ws://127.0.0.1:{port}/?token=api-secret"
    with rig.up() as rig.node:
        yield rig
