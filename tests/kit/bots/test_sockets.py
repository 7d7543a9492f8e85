import logging
from types import SimpleNamespace

import pytest
from websockets.asyncio.server import serve

from agentmesh.connector import ConnectorError, Unavailable
from agentmesh.kit.bots.sockets import MAX_EVENT_BYTES, Closed, open_socket, stay_connected
from tests.kit.bots.clock import SteppingClock

pytestmark = pytest.mark.anyio

LOG = logging.getLogger("test")


async def test_bad_frames_are_skipped_and_the_url_is_never_shown(caplog):
    caplog.set_level(logging.DEBUG)

    async def speak(connection):
        for frame in ("{", "[]", f'{{"a": "{"x" * MAX_EVENT_BYTES}"}}', '{"a": 1}'):
            await connection.send(frame)
        await connection.close(4004)

    async with serve(speak, "127.0.0.1", 0, logger=logging.Logger("server", logging.CRITICAL)) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}/?ticket=s3cret"
        async with open_socket(f"ws://{address}", platform="Chat", log=LOG) as socket:
            assert await socket.receive_json() == {"a": 1}
            with pytest.raises(Closed) as closed:
                await socket.receive()
        with pytest.raises(Unavailable) as refused:
            async with open_socket(f"http://{address}", platform="Chat", log=LOG):
                pass
    assert closed.value.code == 4004 and caplog.text.count("Skipped") == 3
    assert "s3cret" not in f"{caplog.text}{refused.value}"


async def test_it_backs_off_and_is_down_only_from_the_second_failure_in_a_row():
    clock, began, reports = SteppingClock(), [], []

    async def attend(up):
        began.append(clock.now())
        if len(began) == 6:
            raise ExceptionGroup("of a task group", [ConnectorError("wrong token")])
        if len(began) in (1, 5):
            up()
        raise Unavailable(f"end {len(began)}")

    context, inbox = (
        SimpleNamespace(log=LOG, report=reports.append),
        SimpleNamespace(wake=lambda: reports.append("wake")),
    )
    with pytest.raises(ConnectorError, match="wrong token"):
        await stay_connected(attend, context, inbox, clock)
    assert began == [0, 1, 3, 7, 15, 16]
    assert reports == ["end 2", "end 3", "end 4", None, "wake"]
