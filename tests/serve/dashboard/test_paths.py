"""The dashboard's paths, without a browser."""

import json
import re
import time
from contextlib import asynccontextmanager
from urllib.parse import urljoin

import anyio
import httpx
import pytest

from agentmesh import Attachment, Mesh
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.control.trace import trace_of
from agentmesh.events import Event
from agentmesh.serve.dashboard import chains, feed, pages
from tests.serve.scene import PATIENCE, Scene, acting_token, bearer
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


async def get(scene, path):
    return await scene.request("GET", f"/dashboard/{path}", token=scene.node.dashboard_token)


async def get_chain(scene, chain):
    return await get(scene, f"chains/{chain}")


async def post(scene, path, **body):
    return await scene.request("POST", f"/dashboard/{path}", token=acting_token(scene.node), **body)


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
    assert set(paths) == {route.path for route in pages._files()}
    for path in ("/dashboard/pages.py", "/dashboard/%2e%2e/pages.py", "/dashboard/nothing.js"):
        assert (await scene.request("GET", path)).status_code == 404


async def test_all_data_and_every_change_need_the_token_in_a_header_and_no_other_site(scene):
    chain = await scene.mesh.send("worker", "hang")
    await scene.hanging.wait()
    token, files = scene.node.dashboard_token, {route.path for route in pages._files()}
    guarded = [route for route in pages.routes(None, "") if route.path not in files]
    assert sum("POST" in route.methods for route in guarded) == 5
    for route in guarded:
        path = route.path.format(chain=chain, message="m", ref="r", id="i")
        method = "POST" if "POST" in route.methods else "GET"
        for wrong in (None, "wrong", scene.token):
            assert (await scene.request(method, path, token=wrong)).status_code == 401
        cookie = {"Cookie": f"token={token}"}
        assert (await scene.request(method, f"{path}?token={token}", headers=cookie)).status_code == 401
        for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
            for verb in (method, "OPTIONS"):
                refusal = await scene.request(verb, path, token=token, headers={"Origin": origin})
                assert refusal.status_code == 403 and "access-control-allow-origin" not in refusal.headers
        if method == "POST":
            assert (await scene.request("GET", path, token=token)).status_code == 405
            refusal = await scene.request("POST", path, token=token)
            assert (refusal.status_code, "only reads" in refusal.text) == (403, True)
        else:
            assert (await scene.request("HEAD", path, token=token)).headers["cache-control"] == "no-store"
    assert (await get_chain(scene, chain)).json()["status"] == "open"


async def test_a_file_is_given_as_a_download_whatever_it_claims_to_be(scene):
    file = Attachment('../a"\r\n.svg', b"<svg onload='alert(1)'/>", "image/svg+xml")
    chain = (await scene.mesh.ask("worker", "look", attachments=[file])).chain
    [listed] = (await get_chain(scene, chain)).json()["branches"][-1]["files"]
    response = await get_chain(scene, f"{chain}/files/{listed['ref']}")
    assert (response.content, response.headers["content-type"]) == (file.data, "application/octet-stream")
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%20.svg"
    assert response.headers["content-security-policy"].startswith("sandbox;")
    other = (await scene.mesh.ask("worker", "no file")).chain
    assert (await get_chain(scene, f"{other}/files/{listed['ref']}")).status_code == 404


async def test_only_a_clients_open_question_can_be_answered(scene):
    scene.work = lambda turn: turn.ask_user("Which?")
    ids = [await scene.chat.say("@worker go"), await scene.mesh.send("worker", "go", questions=True)]
    asked = [(await until(lambda chain=chain: scene.mesh.questions(chain)))[0] for chain in ids]
    shown = (await get(scene, "attention")).json()["questions"]
    assert sorted((one["to"], one["text"]) for one in shown) == [("ann", "Which?"), ("local", "Which?")]
    chat, client = ({"question": question.id, "text": "this"} for question in asked)

    refusal = await post(scene, f"chains/{ids[0]}/answer", json=chat)
    assert (refusal.status_code, "in the channel chat" in refusal.text) == (409, True)
    assert await scene.mesh.questions(ids[0]) == [asked[0]]
    for body in (b"\xff", b"[]", b'{"question": "", "text": "x"}', json.dumps(client | {"text": " "})):
        assert (await post(scene, f"chains/{ids[1]}/answer", content=body)).status_code == 400
    codes = [(await post(scene, f"chains/{ids[1]}/answer", json=client)).status_code for _ in range(2)]
    assert (codes, (await scene.mesh.result(ids[1])).text) == ([200, 409], "this")


async def test_a_retry_runs_once_under_the_old_limits_and_replaces_what_was_set_aside(scene):
    chain = (await scene.mesh.ask("worker", "fail", max_hops=3, max_turns=2, max_tokens=900)).chain
    services = scene.node.services
    [request, *_] = await services.engine.said_in(chain)
    await services.failed.keep(Owner("agent", "worker"), "mailbox", 1, request, "cut_off", "")
    [again] = {(await post(scene, f"chains/{chain}/retry")).json()["chain"] for _ in range(2)}
    await scene.mesh.result(again)
    old, new = [(await services.bus.chains.head(id))[0].chain for id in (chain, again)]
    assert (new.max_hops, new.max_turns, new.budget, new.origin) == (3, 2, old.budget, old.origin)
    assert len(scene.turns) == 2 and await scene.mesh.failed.list() == []


async def test_what_makes_no_sense_is_refused_with_its_cause(scene):
    chain = (await scene.mesh.ask("worker", "fine")).chain
    for send, path, status, cause in [
        (post, f"chains/{chain}/retry", 400, "has failed"),
        (post, f"chains/{chain}/continue", 400, "nothing to continue"),
        (post, f"chains/{chain[:8]}/stop", 404, "whole id"),
        (post, f"chains/{'0' * 32}/stop", 404, "no chain"),
        (post, "failed/nothing/retry", 400, "Nothing is set aside"),
        (get, f"chains/{chain}/messages/none", 404, "no such message"),
        (get, "chains?status=broken", 400, "expected one of"),
        (get, "chains?cursor=x", 400, "no cursor"),
        (get, "chains?since=x", 400, "Unix time"),
    ]:
        response = await send(scene, path)
        assert (response.status_code, cause in response.text) == (status, True), (path, response.text)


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
        await frames.next("current")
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


async def test_a_feed_and_a_link_end_when_the_token_is_replaced(scene, monkeypatch):
    linked = acting_token(scene.node)
    assert (await scene.request("GET", "/dashboard/usage", token=linked)).status_code == 200
    async with watching(scene) as frames:
        await frames.next("status")
        monkeypatch.setattr(type(scene.node), "dashboard_token", "another")
        assert "token" in await frames.next("problem")
        assert [line async for line in frames.lines] == []
    assert (await scene.request("GET", "/dashboard/usage", token=linked)).status_code == 401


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

        monkeypatch.setattr(chains, "_EVENTS_OF_A_CHAIN", 2)
        start = (await get_chain(scene, chain)).json()
        assert start["truncated"] and len(start["branches"]) == len(trace["branches"])


async def test_a_chains_branches_are_those_of_its_trace_in_the_same_order(scene):
    chain = (await scene.mesh.ask("host", "@worker go")).chain
    emit, said = scene.node.services.events.emit, await scene.node.services.engine.said_in(chain)
    mention = {"reason": "not_handed_over", "sender": "host", "recipient": "worker"}
    for parent in (None, said[1].id):
        await emit(Event(type="dropped", time=time.time(), chain=chain, parent=parent, **mention))

    async def agree():
        trace = trace_of([event async for event in scene.mesh.events(chain=chain, follow=False)])
        given = (await get_chain(scene, chain)).json()["branches"]
        return [(one["id"], one["depth"]) for one in given] == [(one.id, one.depth) for one in trace.branches]

    await until(agree)


async def test_an_unknown_chain_is_not_found_even_if_its_name_is_a_wildcard(scene):
    await scene.mesh.ask("worker", "hi")
    for chain in ("0" * 32, "*", "%3E", "a%20b", "%FF", "none"):
        response = await get_chain(scene, chain)
        assert (response.status_code, "chain" in response.text) == (404, True), chain


async def test_without_log_text_no_message_reaches_the_page():
    async with Scene(log_text=False) as scene, watching(scene) as frames:
        chain = (await scene.mesh.ask("worker", "private")).chain
        await frames.next("event", type="chain_ended")
        trace = (await get_chain(scene, chain)).json()
        [request, *_] = await scene.node.services.engine.said_in(chain)
        why = "The platform refused 'private'."
        await scene.node.services.failed.keep(Owner("channel", "chat"), "m", 1, request, "undeliverable", why)
        [set_aside] = (await get(scene, "attention")).json()["set_aside"]
        [row] = (await get(scene, "chains")).json()["rows"]
        whole = (await get_chain(scene, f"{chain}/messages/{request.id}")).json()
    assert [branch["kind"] for branch in trace["branches"]] == ["request", "reply"]
    assert "private" not in json.dumps([frames.events, trace, set_aside, row, whole])
