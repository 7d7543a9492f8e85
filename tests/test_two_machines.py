"""Follows docs/how-to/two-machines.md, with both machines on loopback."""

import os
import re
import shutil
import sysconfig
from pathlib import Path

import anyio
import pytest

from agentmesh import connect
from tests.commands import Command, run
from tests.servers import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

CHECKOUT = Path(__file__).parent.parent


async def test_a_task_waits_for_the_laptop_to_come_back(tmp_path, monkeypatch):
    here, there = (shutil.copytree(CHECKOUT / "examples/two-machines", tmp_path / name) for name in "ab")
    page = (CHECKOUT / "docs/how-to/two-machines.md").read_text()
    openssl = re.search(r"^openssl req .*\n.*", page, re.MULTILINE)[0]
    run("sh", "-c", openssl.replace("mesh.example.org", "localhost"), cwd=here)
    shutil.copy(here / "cert.pem", there)
    port = free_port()
    monkeypatch.setenv("MESH_TOKEN", "a-token-for-this-test")
    monkeypatch.setenv("MESH_LISTEN", f"127.0.0.1:{port}")
    monkeypatch.setenv("MESH_SERVER", f"localhost:{port}")
    program = Path(sysconfig.get_path("scripts"), "agentmesh")
    server, laptop = (Command(program, folder, os.environ) for folder in (here, there))

    with server.up("server.toml"):
        with laptop.up("laptop.toml"):
            assert "GB free" in laptop.ask("desk", "How much room is left?", "-c", "laptop.toml")["text"]
        async with connect(here / "server.toml") as client:
            with anyio.fail_after(60):
                async with client.events() as events:
                    chain = await client.send("desk", "And now?")
                    async for event in events:
                        if event.chain == chain and event.recipient == "laptop":
                            break
            with laptop.up("laptop.toml"):
                result = await client.result(chain, timeout=90)
    assert (result.status, result.turns) == ("completed", 3)
    assert re.search("The laptop says: .*GB free", result.text, re.DOTALL)
