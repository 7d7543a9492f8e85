"""The kit's client against the kit's server, on loopback."""

import logging
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from starlette.responses import Response

from agentmesh.connector import BusError, ConnectorError, Unavailable, register_secret
from agentmesh.kit import http, proxies, webhooks
from agentmesh.kit.delivery import Unanswered

pytestmark = pytest.mark.anyio

SECRET = "a-secret-in-the-path"


async def receive(request):
    body = await webhooks.read_body(request)
    if body == b"unstorable":
        raise BusError("NATS is away.")
    return Response(body)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def address_of(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


@asynccontextmanager
async def served(listener):
    url = f"http://{address_of(listener)}/{SECRET}"
    async with webhooks.serving(listener, receive, logging.getLogger("kit")), http.open_client(url) as client:
        yield lambda body: client.post(url, content=body, timeout=60)


async def test_only_an_event_that_was_taken_is_confirmed(listener):
    async with served(listener) as post:
        bodies = (b"x" * 2**20, b"unstorable", b"x" * (2**20 + 1))
        assert [(await post(body)).status_code for body in bodies] == [200, 503, 413]


async def test_loopback_takes_no_proxy_from_the_environment_and_no_secret_is_logged(
    listener, monkeypatch, caplog
):
    register_secret(SECRET)
    caplog.set_level(logging.INFO, "httpx")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{address_of(proxy)}")
    monkeypatch.setenv("no_proxy", "")
    async with served(listener) as post:
        assert (await post(b"hello")).text == "hello"
    assert "POST" in caplog.text
    assert SECRET not in caplog.text


async def test_a_request_that_left_is_told_from_one_that_did_not(listener):
    register_secret(SECRET)
    url, errors = f"http://{address_of(listener)}/{SECRET}", []
    async with http.open_client(url) as client:
        for _ in range(2):
            with pytest.raises(Unavailable) as raised, http.reaching(lambda cause: f"{url}: {cause}"):
                await client.post(url, timeout=(60, 0.05, 60, 60))
            errors.append(raised.value)
            listener.close()
    assert [type(error) for error in errors] == [Unanswered, Unavailable]
    assert str(errors[0]).endswith("/***: ReadTimeout")


async def test_a_taken_address_is_named_with_its_cure_and_is_had_once_it_is_free(listener):
    address, reports = address_of(listener), []

    def report(problem):
        reports.append(problem)
        listener.close()

    with await webhooks.bind(address, "Change it.", SimpleNamespace(report=report)) as bound:
        assert address_of(bound) == address
    problem, recovery = reports
    assert problem.startswith(f"Can't listen on {address} (")
    assert (problem.endswith("Change it."), recovery) == (True, None)


async def test_an_address_that_waiting_will_not_give_is_refused(monkeypatch):
    def forbidden(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(socket, "create_server", forbidden)
    with pytest.raises(ConnectorError, match=r"127.0.0.1:443 \(Permission denied\). Change it"):
        await webhooks.bind("127.0.0.1:443", "Change it.", None)


@pytest.mark.parametrize("value", ["ftp://hunter2@host", "http://host:hunter2", "http://", "hunter2", 7])
async def test_a_wrong_url_is_refused_and_not_repeated(value):
    for converter in (http.a_url, proxies.a_proxy):
        with pytest.raises(ValueError, match="expected a URL that begins with") as raised:
            converter(value)
        assert "hunter2" not in str(raised.value)
