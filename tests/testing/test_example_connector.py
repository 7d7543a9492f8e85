"""The package in examples/connector passes both contracts, and works when installed."""

import hmac
import html
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from collections import defaultdict, deque
from pathlib import Path

import anyio
import httpx
import pytest

from agentmesh import Mesh
from agentmesh.testing import AgentContract, ChannelContract, ChannelDriver, decide
from tests.servers import free_port
from tests.testing.endpoint import endpoint
from tests.waiting import until

pytestmark = pytest.mark.anyio

EXAMPLE = Path(__file__).parents[2] / "examples" / "connector"
SECRET = "a-secret-for-the-tests"


def load(module):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        return importlib.import_module(f"agentmesh_example.{module}")


@pytest.fixture(scope="module")
def service_url():
    sessions, closing = defaultdict(list), threading.Event()

    def answer(request):
        session = request["session"] or uuid.uuid4().hex
        sessions[session].append(request["text"])
        step = decide(sessions[session])
        step.begin()
        if step.action == "hang":
            closing.wait()
        status = 500 if step.action == "fail" else 200
        return status, "application/json", json.dumps({"session": session, "text": step.text})

    with endpoint(answer) as url:
        yield url
        closing.set()


class TestService(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, service_url):
        return lambda: load("service").Service(url=service_url)


class ChatService(ChannelDriver):
    def __init__(self, http):
        self.http = http
        self.port = free_port()
        self.chats = defaultdict(deque)
        self.posted = []
        #: The numbers of the calls that meet an outage.
        self.failing, self.calls = set(), 0

    def take(self, message):
        self.calls += 1
        text = html.unescape(re.sub("<[^>]*>", "", message["html"]))
        if self.calls in self.failing or len(text) > 2000:
            return 503 if self.calls in self.failing else 400, "text/plain", "no"
        self.posted.append(message)
        self.chats[message["user"]].append(text)
        return 200, "text/plain", "ok"

    async def post(self, body, secret=SECRET, age=0):
        stamp = str(int(time.time()) - age)
        signature = hmac.new(secret.encode(), f"{stamp}:{body}".encode(), "sha256").hexdigest()
        headers = {"X-Timestamp": stamp, "X-Signature": signature}
        response = await self.http.post(f"http://127.0.0.1:{self.port}/", content=body, headers=headers)
        return response.status_code

    async def say(self, person, text, number):
        assert await self.post(json.dumps({"id": number, "user": person, "text": text})) == 200

    async def say_as_stranger(self, text):
        await self.say("stranger", text, 1000)
        as_ann = json.dumps({"id": 1001, "user": "ann", "text": text})
        assert await self.post(as_ann, secret="wrong") == 401
        assert await self.post(as_ann, age=3600) == 401

    async def read(self, person):
        return (await until(lambda: self.chats[person])).popleft()


@pytest.fixture
async def driver():
    async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as http:
        service = ChatService(http)
        with endpoint(service.take) as service.url:
            yield service


class TestWebhook(ChannelContract):
    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}

    @pytest.fixture
    def connector(self, driver):
        return load("webhook").Webhook(
            port=driver.port, secret=SECRET, send_url=driver.url, allow=["ann", "bob"]
        )

    async def test_a_bad_event_holds_up_nothing(self, scene, driver):
        for body in ("{", "[]", '{"id": 1, "user": "ann", "text": 5}', "[" * 100_000):
            assert await driver.post(body) == 200
        assert await driver.post("x" * (1024 * 1024 + 1)) == 413
        assert await scene.rest() == []

    async def test_markdown_becomes_html_and_all_else_stays_text(self, scene, driver):
        await scene.say('**a *b*** <script> `1 < 2` [c](https://example.org/?d="&e)')
        await scene.read()
        assert driver.posted[0]["html"] == (
            "heard <b>a <i>b</i></b> &lt;script&gt; <code>1 &lt; 2</code> "
            '<a href="https://example.org/?d=&quot;&amp;e">c</a>'
        )

    async def test_after_an_outage_a_reply_goes_on_at_the_part_that_failed(self, scene, driver):
        driver.failing = {2}
        await scene.say("\n\n".join(letter * 1500 for letter in "abc"))
        assert [text[-1] for text in await scene.rest()] == ["a", "b", "c"]
        assert len({message["id"] for message in driver.posted}) == len(driver.posted)


def test_the_page_shows_the_examples_own_code():
    page = (EXAMPLE.parents[1] / "docs/how-to/write-a-connector.md").read_text()
    source = (EXAMPLE / "agentmesh_example/webhook.py").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page.partition("## A channel")[2], re.DOTALL)
    assert blocks
    for block in blocks:
        assert any(textwrap.indent(block, " " * depth) in source for depth in (0, 4, 8)), block


@pytest.mark.slow
@pytest.mark.online
async def test_the_installed_package_runs_through_its_entry_points(
    tmp_path, monkeypatch, service_url, driver
):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source]
    done = await anyio.run_process(install, check=False, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout.decode()

    for name in [name for name in sys.modules if name.startswith("agentmesh_example")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.syspath_prepend(site)
    variables = {"SERVICE_URL": service_url, "WEBHOOK_SECRET": SECRET, "WEBHOOK_SEND_URL": driver.url}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    config = source / "mesh.toml"
    config.write_text(config.read_text().replace("8780", str(driver.port)))

    async with Mesh.from_toml(config):
        await driver.say("ann", "steer-say(installed)", 1)
        assert await driver.read("ann") == "installed"
    for module in ("service", "webhook"):
        assert sys.modules[f"agentmesh_example.{module}"].__file__.startswith(f"{site}{os.sep}")
