"""The dashboard's paths, without a browser."""

import json
import re
import time
from contextlib import asynccontextmanager
from urllib.parse import urljoin

import anyio
import httpx
import pytest

from agentmesh import Mesh
from agentmesh.events import Event
from agentmesh.serve.dashboard import feed, pages
from tests.serve.scene import PATIENCE, Scene, bearer
from tests.servers import Server
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Frames:
    def __init__(self, response):
        self.lines = response.aiter_lines()
        self.events = []

    async def next(self, key, **fields):
        """The next frame of this kind that has these fields."""
        with anyio.fail_after(PATIENCE):
            while True:
                [(kind, value)] = json.loads(await anext(self.lines)).items()
                if kind == "event":
                    self.events.append(value)
                if kind == key and all(value[name] == wanted for name, wanted in fields.items()):
                    return value


@asynccontextmanager
async def watching(scene):
    headers = bearer(scene.node.dashboard_token)
    async with (
        httpx.AsyncClient(trust_env=False, verify=False, timeout=PATIENCE) as client,
        client.stream("GET", f"{scene.url}/dashboard/feed", headers=headers) as response,
    ):
        yield Frames(response.raise_for_status())


async def get_chain(scene, chain):
    return await scene.request("GET", f"/dashboard/chains/{chain}", token=scene.node.dashboard_token)


async def store_events(scene, times):
    for number, moment in enumerate(times):
        # The mesh waits until an event of this type is stored.
        await scene.node.services.events.emit(
            Event(type="dropped", time=moment, id=str(number), reason="busy")
        )


async def test_the_page_and_all_that_it_names_come_from_the_listener_with_no_token(scene):
    types = {"/": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
    paths = ["/"]
    for path in paths:
        response = (await scene.request("GET", path)).raise_for_status()
        assert response.headers["content-type"].startswith(types[path.rpartition(".")[2]])
        assert scene.node.dashboard_token not in response.text
        policy = dict(rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        named = re.findall(r'(?:src=|href=| from )"([^"]+)"', response.text)
        paths += {urljoin(path, name) for name in named} - set(paths)
    assert set(paths) == {route.path for route in pages.routes(None, "")} - {
        "/dashboard/feed",
        "/dashboard/chains/{chain}",
        "/dashboard/usage",
    }
    for path in ("/dashboard/pages.py", "/dashboard/%2e%2e/pages.py", "/dashboard/nothing.js"):
        assert (await scene.request("GET", path)).status_code == 404


async def test_the_data_needs_the_dashboards_token_in_a_header(scene):
    chain = (await scene.mesh.ask("worker", "private")).chain
    for path in ("/dashboard/feed", f"/dashboard/chains/{chain}", "/dashboard/usage"):
        for token in (None, "wrong", scene.token):
            assert (await scene.request("GET", path, token=token)).status_code == 401
        assert (await scene.request("GET", f"{path}?token={scene.node.dashboard_token}")).status_code == 401
        head = await scene.request("HEAD", path, token=scene.node.dashboard_token)
        assert (head.status_code, head.headers["cache-control"]) == (200, "no-store")


async def test_the_feed_gives_recent_events_then_new_ones_and_the_status(scene):
    earlier = await scene.mesh.ask("worker", "long " * 1000)
    async with watching(scene) as frames:
        start = await frames.next("start")
        request = await frames.next("event", chain=earlier.chain, kind="request")
        assert request["time"] < start and request["text"] == "long " * 40
        for text in ("hang", "two\nlines"):
            await scene.mesh.send("worker", text)
        assert (await frames.next("event", text="two\nlines"))["time"] > start
        await scene.hanging.wait()

        async def worker_has_a_backlog():
            connectors = (await frames.next("status"))["connectors"]
            return ("worker", 1, 1) in [(c["name"], c["running"], c["waiting"]) for c in connectors]

        await until(worker_has_a_backlog)


async def test_only_so_many_old_events_are_sent(scene, monkeypatch):
    monkeypatch.setattr(feed, "_RECENT_EVENTS", 3)
    await store_events(scene, [time.time()] * 10)
    async with watching(scene) as frames:
        await frames.next("event", id="9")
    assert [event["id"] for event in frames.events] == ["7", "8", "9"]


async def test_a_reader_that_falls_behind_skips_ahead(scene, monkeypatch):
    monkeypatch.setattr(feed, "_RECENT_EVENTS", 3)
    write, caught_up = feed._write, anyio.Event()

    async def slowly(send, key, value):
        if key == "event":
            await caught_up.wait()
        await write(send, key, value)

    monkeypatch.setattr(feed, "_write", slowly)
    async with watching(scene) as frames:
        start = await frames.next("start")
        await store_events(scene, [start + 60 * minute for minute in range(20)])
        caught_up.set()
        await frames.next("start")
        frames.events.clear()
        await frames.next("event", id="19")
    assert [event["id"] for event in frames.events] == ["17", "18", "19"]


async def test_a_closed_page_leaves_nothing_running(scene):
    def feeds():
        return [task for task in anyio.get_running_tasks() if "Feed" in task.name]

    async with watching(scene) as frames:
        await frames.next("status")
        assert feeds()
    await until(lambda: not feeds())


async def test_the_feed_says_that_nats_is_away_and_ends(tmp_path):
    with Server(tmp_path) as server:
        async with Scene(Mesh(nats=server.url, http={"listen": "127.0.0.1:0"}, shutdown_grace=0)) as scene:
            async with watching(scene) as frames:
                await frames.next("status")
                server.kill()
                assert "NATS" in await frames.next("problem")
                assert [line async for line in frames.lines] == []
            server.start()
            await until(lambda: scene.node.services.bus.wire.client.is_connected)
            async with watching(scene) as frames:
                assert (await frames.next("status"))["name"] == "default"


async def test_a_chain_comes_as_its_trace_with_the_message_that_a_limit_stopped(monkeypatch):
    async with Scene(max_hops=1) as scene:
        chain = (await scene.mesh.ask("host", "@worker <b>go</b>")).chain

        async def ended():
            trace = (await get_chain(scene, chain)).json()
            return trace["status"] != "open" and trace

        trace = await until(ended)
        assert (trace["status"], trace["reason"], trace["truncated"]) == ("stopped", "max_hops", False)
        [dropped] = [branch for branch in trace["branches"] if branch["status"] == "dropped"]
        assert (dropped["recipient"], dropped["text"]) == ("worker", "done: @worker <b>go</b>")

        monkeypatch.setattr(pages, "_EVENTS_OF_A_CHAIN", 2)
        start = (await get_chain(scene, chain)).json()
        assert start["truncated"] and len(start["branches"]) == 1


async def test_an_unknown_chain_is_not_found_even_if_its_name_is_a_wildcard(scene):
    await scene.mesh.ask("worker", "hi")
    for chain in ("0" * 32, "*", "%3E", "a%20b", "%FF", "none"):
        response = await get_chain(scene, chain)
        assert (response.status_code, "retention" in response.text) == (404, True), chain


async def test_without_log_text_no_message_reaches_the_page():
    async with Scene(log_text=False) as scene, watching(scene) as frames:
        chain = (await scene.mesh.ask("worker", "private")).chain
        await frames.next("event", type="chain_ended")
        trace = (await get_chain(scene, chain)).json()
    assert [branch["kind"] for branch in trace["branches"]] == ["request", "reply"]
    assert "private" not in json.dumps([frames.events, trace])
