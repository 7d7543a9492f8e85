import logging
from contextlib import asynccontextmanager

import pytest

from tests.feishu.driver import Driver, pings
from tests.feishu.fake import FakeFeishu
from tests.telegram.clock import FastClock
from tests.waiting import until


@pytest.fixture
async def feishu(caplog):
    """No test may make a malformed call, ping anyone, or log a secret, a token or a socket's ticket."""
    for logger in ("agentmesh", "httpx", "websockets"):
        caplog.set_level(logging.DEBUG, logger)
    async with FakeFeishu().serving() as server:
        yield server
    assert server.faults == []
    assert not any(map(pings, server.shown))
    log = "".join(caplog.handler.format(record) for record in caplog.get_records("call"))
    assert not any(key in log for key in server.keys)


@pytest.fixture
def driver(feishu, monkeypatch):
    return Driver(feishu, FastClock(), monkeypatch)


@pytest.fixture
def turns():
    return []


@pytest.fixture
def running(feishu, driver, make_mesh, turns):
    """Starts a mesh whose agents, alpha and beta, follow the script. A second finds the first's state."""

    async def echo(turn):
        return f"heard {turn.text.splitlines()[0].replace('@', '') if turn.text else 'no words'}"

    @asynccontextmanager
    async def running(script=echo, **keys):
        async def take_turn(turn):
            turns.append(turn)
            return await script(turn)

        mesh, earlier = make_mesh(), feishu.socket.connections
        for name in ("alpha", "beta"):
            mesh.agent(name)(take_turn)
        mesh.add("bot", driver.connector(**keys), agent="alpha")
        async with mesh:
            await until(lambda: feishu.socket.connections > earlier)
            yield mesh
        await until(lambda: not feishu.socket.sockets)

    return running
