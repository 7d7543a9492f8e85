import asyncio
import os

import pytest

from agentmesh.connector import ConnectorError, Unavailable
from agentmesh.kit.http import open_client, reaching
from agentmesh.kit.proxies import a_proxy, proxy_for
from tests.kit.socks import socks_proxy
from tests.testing.endpoint import endpoint

pytestmark = pytest.mark.anyio

PROXY = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "schemes"),
    [
        ("ALL_PROXY", ["http", "https", "ws", "wss"]),
        ("all_proxy", ["http", "https", "ws", "wss"]),
        ("HTTP_PROXY", ["http", "ws"]),
        ("https_proxy", ["https", "ws", "wss"]),
        ("SOCKS_PROXY", ["ws", "wss"]),
        ("WSS_PROXY", ["wss"]),
    ],
)
def test_socks_means_socks5_in_every_variable(monkeypatch, name, schemes):
    monkeypatch.setenv(name, "socks://127.0.0.1:1/")
    found = {scheme: proxy_for(f"{scheme}://model.test") for scheme in ("http", "https", "ws", "wss")}
    assert {scheme: proxy for scheme, proxy in found.items() if proxy} == dict.fromkeys(
        schemes, "socks5://127.0.0.1:1"
    )
    assert proxy_for(f"{schemes[0]}://localhost:9") is None


@pytest.mark.parametrize(
    ("value", "proxy"),
    [
        ("127.0.0.1:1", PROXY),
        (" SOCKS://ann:p%40ss@[::1] ", "socks5://ann:p%40ss@[::1]:1080"),
        ("socks5h://127.0.0.1:1", "socks5h://127.0.0.1:1"),
        (" ", None),
    ],
)
def test_a_value_is_read_as_people_write_it(monkeypatch, value, proxy):
    monkeypatch.setenv("HTTPS_PROXY", value)
    assert proxy_for("https://model.test") == proxy


@pytest.mark.parametrize(
    "value", ["socks4://ann:hunter2@host:1", "http://host:hunter2", "http://", "http://[hunter2", "a b:1"]
)
async def test_a_value_that_cannot_be_used_is_one_line_and_only_where_it_applies(monkeypatch, value):
    monkeypatch.setenv("all_proxy", value)
    monkeypatch.setenv("HTTP_PROXY", PROXY)
    async with open_client("http://model.test"):
        pass
    with pytest.raises(
        ConnectorError, match=r"^all_proxy can't be used .* model.test to NO_PROXY.$"
    ) as raised:
        async with open_client("https://model.test"):
            pass
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("entry", "exempt", "other"),
    [
        ("model.test", "api.MODEL.test", "mymodel.test"),
        (".model.test", "api.model.test", "model.test.test"),
        ("*.model.test", "api.model.test", "other.test"),
        ("model.test:443", "model.test", "model.test:8443"),
        ("https://model.test", "model.test", "other.test"),
        ("192.0.2.0/24", "192.0.2.7:8000", "198.51.100.7"),
        ("[2001:db8::1]", "[2001:db8::1]:8000", "[2001:db8::2]"),
        ("2001:db8::/32", "[2001:db8::1]", "model.test"),
    ],
)
def test_no_proxy_exempts_what_it_names(monkeypatch, entry, exempt, other):
    monkeypatch.setenv("ALL_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", f"[::1], <local>,[,{entry}")
    assert (proxy_for(f"https://{exempt}"), proxy_for(f"https://{other}")) == (None, PROXY)
    monkeypatch.setenv("no_proxy", "localhost,*")
    assert proxy_for(f"https://{other}") is None


async def test_a_request_goes_through_the_socks_proxy_of_the_environment(monkeypatch):
    with endpoint(lambda request: (200, "text/plain", request)) as local:
        url = local.replace("127.0.0.1", "model.test")
        async with socks_proxy() as (address, hosts):
            monkeypatch.setenv("ALL_PROXY", f"socks://{address}")
            monkeypatch.setenv("NO_PROXY", "[::1]")
            async with open_client(url) as client:
                assert (await client.post(url, json="hello", timeout=60)).text == "hello"
    assert hosts == [b"model.test"]


async def test_a_proxy_that_speaks_no_socks_is_an_outage_and_no_crash():
    async def refuse(reader, writer):
        await reader.read(100)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        proxy = f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with open_client("http://model.test", proxy=proxy) as client:
            with pytest.raises(Unavailable, match="does not speak SOCKS5"), reaching(str):
                await client.get("http://model.test", timeout=60)


async def test_a_certificate_file_that_cannot_be_read_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(ConnectorError, match=r"gone\.pem can't be read .* Set SSL_CERT_FILE"):
        async with open_client("https://model.test"):
            pass


@pytest.mark.parametrize("password", ["123/x", "?x", "80#x"])
def test_a_password_that_is_not_escaped_never_makes_the_user_the_host(password):
    with pytest.raises(ValueError, match="expected a URL"):
        a_proxy(f"http://ann:{password}@127.0.0.1:1")
