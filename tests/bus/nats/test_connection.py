import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from nats import errors

from agentmesh.bus.embedded.program import version_of
from agentmesh.bus.embedded.server import find_server
from agentmesh.bus.nats import connection
from agentmesh.bus.nats.connection import open_connection
from agentmesh.bus.nats.versions import OLDEST_CLUSTER
from agentmesh.errors import BusError, ConfigError, NotRunning
from agentmesh.redaction import redact
from agentmesh.settings import NatsSettings
from tests.bus.nats.users import new_key, operator_and_user, public, seed
from tests.servers import Cluster, Server, free_port, make_certificates, recent_server
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["system", pytest.param("recent", marks=pytest.mark.slow)])
def server(request, tmp_path):
    """Makes a server of either version from its configuration."""
    program = find_server() if request.param == "system" else recent_server()
    return lambda **config: Server(tmp_path / "server", program=program, **config)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls"))


async def stores_a_message(settings):
    async with open_connection(settings, name="test") as client:
        await client.jetstream().add_stream(name="s", subjects=["s"])
        return (await client.jetstream().publish("s", b"hello")).seq > 0


async def refusal(settings, kind=BusError):
    with pytest.raises(kind) as raised:
        async with open_connection(settings, name="test"):
            pass
    assert type(raised.value) is kind
    return str(raised.value)


async def hears_itself(client, subscription):
    await client.publish(subscription.subject, b"again")
    return (await subscription.next_msg(timeout=30)).data == b"again"


@asynccontextmanager
async def impostor(greeting):
    """Yields the URL of something that greets each client so, and answers its first PING."""

    async def serve(stream):
        with suppress(anyio.BrokenResourceError):
            async with stream:
                await stream.send(greeting)
                async for data in stream:
                    if b"PING" in data:
                        await stream.send(b"PONG\r\n")

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield f"nats://127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}"
        tasks.cancel_scope.cancel()


async def test_a_token_lets_in_and_stays_secret(server):
    with server(authorization={"token": "right-token"}) as nats:
        assert await stores_a_message(nats.settings(token="right-token"))
        assert "refused the credentials" in await refusal(nats.settings(token="wrong-token"))
        assert "refused the credentials" in await refusal(nats.settings())
    assert redact("right-token wrong-token") == "*** ***"


async def test_a_password_lets_in_also_from_the_url(server):
    with server(authorization={"user": "ann", "password": "open sesame"}) as nats:
        assert await stores_a_message(nats.settings(user="ann", password="open sesame"))
        assert await stores_a_message(NatsSettings(url=f"nats://ann:open%20sesame@127.0.0.1:{nats.port}"))
        text = await refusal(NatsSettings(url=f"nats://ann:x1y@127.0.0.1:{nats.port}"))
    assert "refused the credentials" in text
    assert "x1y" not in text


async def test_an_nkey_lets_in(server):
    key = new_key()
    with server(authorization={"users": [{"nkey": public(key)}]}) as nats:
        assert await stores_a_message(nats.settings(nkey=seed(key)))
        assert "refused the credentials" in await refusal(nats.settings(nkey=seed(new_key())))
    assert redact(seed(key)) == "***"


async def test_a_creds_file_lets_in(server, tmp_path):
    operator_and_user(tmp_path / "stranger.creds")
    with server(**operator_and_user(tmp_path / "ann.creds")) as nats:
        assert await stores_a_message(nats.settings(creds=tmp_path / "ann.creds"))
        assert "refused the credentials" in await refusal(nats.settings(creds=tmp_path / "stranger.creds"))


async def test_tls_needs_a_trusted_certificate(server, tls):
    with server(tls=tls.server_config()) as nats:
        assert await stores_a_message(nats.settings(tls_ca=tls.ca))
        assert "not trusted" in await refusal(nats.settings())


async def test_tls_needs_the_right_host_name(server, tmp_path):
    other = make_certificates(tmp_path, names=["DNS:example.org"])
    with server(tls=other.server_config()) as nats:
        assert "mismatch" in await refusal(nats.settings(tls_ca=other.ca))


async def test_a_client_certificate_lets_in(server, tls):
    with server(tls=tls.server_config(verify=True)) as nats:
        settings = nats.settings(tls_ca=tls.ca, tls_cert=tls.client_cert, tls_key=tls.client_key)
        assert await stores_a_message(settings)
        assert "client certificate" in await refusal(nats.settings(tls_ca=tls.ca))


async def test_tls_never_falls_back_to_plain_text(server, tls):
    with server() as nats:
        assert "doesn't offer TLS" in await refusal(nats.settings(tls_ca=tls.ca))
        assert "doesn't offer TLS" in await refusal(NatsSettings(url=f"tls://127.0.0.1:{nats.port}"))


async def test_a_server_without_jetstream_is_named(server):
    with server(jetstream=False) as nats:
        assert "no JetStream" in await refusal(nats.settings())


async def test_an_account_without_jetstream_is_named(server):
    with server(accounts={"plain": {"users": [{"user": "ann", "password": "pw"}]}}) as nats:
        assert "no JetStream" in await refusal(nats.settings(user="ann", password="pw"))


async def test_nothing_listening_is_not_running():
    places = [f"127.0.0.1:{free_port()}", f"localhost:{free_port()}"]
    text = await refusal(NatsSettings(url=[f"nats://{place}" for place in places]), NotRunning)
    assert all(f"{place}: nothing listens" in text for place in places)


async def test_a_silent_port_times_out(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no answer" in await refusal(NatsSettings(url=f"127.0.0.1:{silent.getsockname()[1]}"))


@pytest.mark.parametrize("greeting", [b"220 mail is ready\r\n", b"* INFO\r\n", b"\xff INFO \xff\r\n"])
async def test_another_kind_of_server_is_named(greeting):
    async with impostor(greeting) as url:
        assert "not a NATS server" in await refusal(NatsSettings(url=url))


@pytest.mark.parametrize(
    ("info", "cure"),
    [({"version": "2.8.4"}, "2.9.0 or later"), ({"version": "2.10.25", "cluster": "c"}, "2.10.26 or later")],
)
async def test_the_last_unsafe_versions_are_refused(info, cure):
    async with impostor(f"INFO {json.dumps(info)}\r\n".encode()) as url:
        assert cure in await refusal(NatsSettings(url=url))


async def test_a_real_cluster_that_is_too_old_is_refused(tmp_path):
    if await version_of(find_server()) >= OLDEST_CLUSTER:
        pytest.skip("this machine's nats-server is fit for a cluster")
    routes = [f"nats://127.0.0.1:{free_port()}"]
    cluster = {"name": "old", "listen": routes[0].removeprefix("nats://"), "routes": routes}
    with Server(tmp_path, server_name="n0", cluster=cluster) as nats:
        assert "2.10.26 or later" in await refusal(nats.settings())


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"url": ()}, "url is missing"),
        ({"url": "http://127.0.0.1:1"}, "url: expected"),
        ({"url": "nats://127.0.0.1:port"}, "url: expected"),
        ({"user": "ann"}, "user and password go together"),
        ({"nkey": "not a seed"}, "nkey: expected"),
        ({"creds": __file__}, "doesn't hold a user's JWT"),
        ({"creds": "missing.creds"}, "creds: can't read"),
        ({"tls_ca": __file__}, "tls_ca: expected"),
        ({"tls_cert": __file__}, "tls_cert and tls_key go together"),
        ({"tls_cert": __file__, "tls_key": __file__}, "expected a PEM certificate"),
    ],
)
async def test_unusable_settings_name_their_key(keys, complaint):
    assert complaint in await refusal(NatsSettings(**{"url": f"127.0.0.1:{free_port()}"} | keys), ConfigError)


async def test_any_url_of_a_list_serves_and_the_others_stand_by(tmp_path):
    first, second = Server(tmp_path / "a"), Server(tmp_path / "b")
    with first:
        async with open_connection(NatsSettings(url=[second.url, first.url]), name="test") as client:
            with second:
                first.kill()
                await until(lambda: client.is_connected and client.connected_url.port == second.port)


async def test_subscriptions_outlive_a_restart(server):
    back = anyio.Event()
    with server() as nats:
        async with open_connection(nats.settings(), name="test", on_reconnect=back.set) as client:
            subscription = await client.subscribe("news")
            nats.restart()
            await until(back.is_set)
            assert await hears_itself(client, subscription)


async def test_reconnecting_outlasts_a_bad_certificate_and_a_changed_token(tmp_path, tls, caplog):
    with Server(tmp_path, tls=tls.server_config(), authorization={"token": "the-token"}) as nats:
        good = nats.config
        async with open_connection(nats.settings(tls_ca=tls.ca, token="the-token"), name="test") as client:
            subscription = await client.subscribe("news")
            nats.config = good | {"tls": make_certificates(tmp_path / "other").server_config()}
            nats.restart()
            await until(lambda: "not trusted" in caplog.text)
            nats.config = good | {"authorization": {"token": "another"}}
            nats.restart()
            await until(lambda: "refused the credentials" in caplog.text)
            nats.config = good
            nats.restart()
            await until(lambda: client.is_connected)
            assert await hears_itself(client, subscription)


async def test_a_client_that_the_server_threw_out_comes_back(server, caplog):
    back = anyio.Event()
    with server() as nats:
        async with open_connection(nats.settings(), name="test", on_reconnect=back.set) as client:
            subscription = await client.subscribe("news")
            await client.publish("x" * 100_000, b"")
            await until(back.is_set)
            assert await hears_itself(client, subscription)
    assert "maximum control line" in caplog.text


async def test_a_stalled_link_is_given_up_even_with_unsent_data(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PING_INTERVAL", 0.3)
    first, second = Server(tmp_path / "a"), Server(tmp_path / "b")
    with first:
        async with open_connection(NatsSettings(url=[first.url, second.url]), name="test") as client:
            with second:
                first.freeze()
                for _ in range(7):  # More than the kernel's buffers take.
                    await client.publish("bulk", bytes(1_000_000))
                monkeypatch.setitem(client.options, "connect_timeout", 0.5)
                await until(lambda: client.is_connected and client.connected_url.port == second.port)


async def test_headers_count_towards_the_size_limit(server):
    headers = {"Nats-Msg-Id": "é" * 10}
    size = len("NATS/1.0\r\nNats-Msg-Id: éééééééééé\r\n\r\n".encode())
    with server() as nats:
        async with open_connection(nats.settings(), name="test") as client:
            subscription = await client.subscribe("big")
            with pytest.raises(errors.MaxPayloadError):
                await client.publish("big", bytes(client.max_payload - size + 1), headers=headers)
            await client.publish("big", bytes(client.max_payload - size), headers=headers)
            assert (await subscription.next_msg(timeout=30)).headers == headers


async def test_an_abandoned_flush_does_no_harm(tmp_path):
    with Server(tmp_path) as nats:
        async with open_connection(nats.settings(), name="test") as client:
            subscription = await client.subscribe("news")
            nats.freeze()
            with pytest.raises(errors.FlushTimeoutError):
                await client.flush(timeout=0.05)
            nats.thaw()
            assert await hears_itself(client, subscription)
            assert client.stats["reconnects"] == 0


async def test_flush_returns_after_what_was_sent_before_it(tmp_path):
    with Server(tmp_path) as nats:
        async with open_connection(nats.settings(), name="test") as client:
            subscription = await client.subscribe("news")
            for sent in range(1, 301):
                await client.publish("news", b"")
                await client.flush()
                assert subscription.pending_msgs == sent


async def test_a_cancelled_body_still_sends_what_it_published(tmp_path):
    with Server(tmp_path) as nats:
        async with open_connection(nats.settings(), name="listener") as listener:
            subscription = await listener.subscribe("news")
            await listener.flush()
            with anyio.CancelScope() as scope:
                async with open_connection(nats.settings(), name="test") as client:
                    await client.publish("news", b"last words")
                    scope.cancel()
            assert client.is_closed
            assert (await subscription.next_msg(timeout=30)).data == b"last words"


async def test_closing_during_an_outage_leaves_no_task_behind(tmp_path):
    async def ignore(message):
        pass

    before = asyncio.all_tasks()
    with Server(tmp_path) as nats:
        async with open_connection(nats.settings(), name="test") as client:
            await client.subscribe("news", cb=ignore)
            nats.kill()
            await until(lambda: client.is_reconnecting)
            await client.publish("news", b"never sent")
    await until(lambda: asyncio.all_tasks() <= before)


async def test_writing_to_a_socket_that_was_just_lost_does_no_harm(tmp_path):
    with Server(tmp_path) as nats:
        async with open_connection(nats.settings(), name="test") as client:
            subscription = await client.subscribe("news")
            await client.flush()
            client.abort()
            await anyio.lowlevel.checkpoint()  # asyncio now knows of the loss, and the client doesn't.
            with suppress(errors.FlushTimeoutError):
                await client.flush(timeout=0.05)
            await until(lambda: client.stats["reconnects"] and client.is_connected)
            assert await hears_itself(client, subscription)


@pytest.mark.slow
async def test_a_cluster_serves_on_after_losing_our_server(tmp_path):
    with Cluster(tmp_path) as cluster:
        async with open_connection(cluster.settings(), name="test") as client:
            stream = client.jetstream(timeout=10)
            await stream.add_stream(name="s", subjects=["s"], num_replicas=3)
            await stream.publish("s", b"before")
            next(server for server in cluster.servers if server.port == client.connected_url.port).kill()

            async def stored():
                with suppress(errors.Error):
                    return await stream.publish("s", b"after", timeout=1, headers={"Nats-Msg-Id": "after"})

            assert (await until(stored, timeout=60)).seq == 2
