"""Each test shows a fault of plain nats-py. When one fails after an upgrade, delete it and the fix it names.

test_connection.py shows that the fixes work.
"""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest
from nats import errors
from nats.aio.client import Client

from agentmesh.bus.nats.fast_path import FastClient
from agentmesh.bus.nats.fixes import MendedClient
from tests.bus.nats.test_connection import hears_itself, impostor
from tests.servers import Server
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def ignore(_):
    pass


async def give_up(error):
    raise error


@asynccontextmanager
async def connected(url, cls=Client, **options):
    client = cls()
    try:
        await client.connect(url, **{"error_cb": ignore, "connect_timeout": 30} | options)
        yield client
    finally:
        MendedClient.abort(client)
        client._pending, client._pending_data_size = [], 0
        # A close that cuts a reconnect short ends as cancelled itself.
        await asyncio.gather(client.close(), return_exceptions=True)


def test_every_override_has_its_test():
    overrides = {name for name in vars(MendedClient) if hasattr(Client, name) and not name.startswith("__")}
    tests = [name for name in globals() if name.startswith("test_")]
    assert overrides
    assert not [name for name in overrides if not any(f"test_{name.lstrip('_')}_" in test for test in tests)]


@pytest.mark.parametrize("cls", [MendedClient, FastClient])
async def test_the_fixes_and_the_shortcuts_each_work_alone(nats_url, cls):
    assert cls.__bases__ == (Client,)
    async with connected(nats_url, cls) as client:
        assert await hears_itself(client, await client.subscribe(client.new_inbox()))


def test_server_info_and_abort_are_not_offered():
    assert not {"server_info", "abort"} & set(dir(Client))


async def test_close_during_an_outage_fails_and_leaves_tasks(tmp_path):
    with Server(tmp_path) as nats:
        async with connected(nats.url, reconnect_time_wait=3600) as client:
            subscription = await client.subscribe("news", cb=ignore)
            nats.kill()
            await until(lambda: client._reconnection_task_future is not None)
            client.options["reconnect_time_wait"] = 0.01
            await client.publish("news", b"never sent")
            # On Python 3.13 the write itself fails, as the next test says.
            with pytest.raises((OSError, TypeError)):
                await client.close()
            assert subscription._wait_for_msgs_task.cancel()


async def test_connect_to_server_gives_a_transport_that_uses_asyncios_writelines(nats_url, monkeypatch):
    """That raises TypeError on Python 3.13 once the socket is lost."""
    written, writelines = [], asyncio.StreamWriter.writelines
    monkeypatch.setattr(
        asyncio.StreamWriter,
        "writelines",
        lambda self, parts: writelines(self, written.extend(parts) or parts),
    )
    async with connected(nats_url) as client:
        subscription = await client.subscribe(client.new_inbox())
        assert await hears_itself(client, subscription)
    assert b"again" in b"".join(written)


async def test_setup_server_pool_leaves_credentials_percent_encoded(tmp_path):
    nats = Server(tmp_path, authorization={"user": "ann", "password": "open sesame"})
    with nats, pytest.raises(errors.Error, match="Authorization"):
        async with connected(f"nats://ann:open%20sesame@127.0.0.1:{nats.port}", error_cb=give_up):
            pass


async def test_process_connect_init_lets_out_errors_that_reconnecting_does_not_catch():
    async with impostor(b"* INFO\r\n") as url:
        with pytest.raises(ValueError):
            async with connected(url, error_cb=give_up):
                pass


async def test_attempt_reconnect_waits_for_a_stalled_socket(tmp_path):
    with Server(tmp_path) as nats:
        async with connected(nats.url, pending_size=2**26) as client:
            old = client._transport._io_writer.transport
            nats.freeze()
            for _ in range(30):  # More than the kernel's buffers take.
                await client.publish("bulk", bytes(1_000_000))
            await until(old.get_write_buffer_size)
            await client._process_op_err(errors.StaleConnectionError())
            await until(old.is_closing)
            await anyio.wait_all_tasks_blocked()
            assert old.get_write_buffer_size()
            assert client._transport._io_writer.transport is old


async def test_process_err_closes_the_client_for_good(nats_url):
    async with connected(nats_url) as client:
        await client.publish("x" * 100_000, b"")
        await until(lambda: client.is_closed or client.stats["reconnects"])
        assert client.is_closed


async def test_send_ping_overtakes_what_was_published(nats_url, monkeypatch):
    async with connected(nats_url) as client:
        written, socket = [], client._transport._io_writer.transport
        write = socket.write
        monkeypatch.setattr(socket, "write", lambda data: write(written.append(bytes(data)) or data))
        monkeypatch.setattr(socket, "writelines", lambda parts: socket.write(b"".join(parts)))
        await client.publish(client.new_inbox(), b"first")
        await client.flush(30)
    assert b"".join(written).index(b"PING") < b"".join(written).index(b"first")


async def test_send_publish_does_not_count_headers_so_the_server_hangs_up(nats_url):
    async with connected(nats_url) as client:
        await client.publish(client.new_inbox(), bytes(client.max_payload), headers={"Key": "value"})
        await until(lambda: client.is_closed or client.stats["reconnects"])


async def test_process_info_ignores_the_accounts_own_max_payload(tmp_path):
    accounts = {"A": {"users": [{"user": "a", "password": "a"}], "limits": {"max_payload": 65536}}}
    with Server(tmp_path, accounts=accounts) as server:
        async with connected(server.url, user="a", password="a") as client:
            await client.flush(30)
            assert client.max_payload == 2**20
