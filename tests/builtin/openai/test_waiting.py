"""An endpoint that says "try later", and one that works with nothing to show."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from agentmesh.agents.running import RunningTurn
from agentmesh.builtin.openai import OpenAI, patience
from tests.scripted import reasons, script
from tests.waiting import until_blocking

pytestmark = pytest.mark.anyio


def streamed(*deltas):
    events = [f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas]
    return 200, {"Content-Type": "text/event-stream"}, "".join(events)


def refusal(status, message="busy", after=None, **error):
    return (
        status,
        {"Retry-After": after} if after else {},
        json.dumps({"error": {"message": message, **error}}),
    )


FINE = streamed({"content": "fine"})
ASK = {"name": "ask_agent", "arguments": json.dumps({"agent": "other", "text": "go"})}
CALL = streamed({"tool_calls": [{"id": "1", "function": ASK}]})


@contextmanager
def provider(mesh, *answers, before_the_end=lambda: None, keys=None, **options):
    """Adds the agent "llm", whose endpoint gives these answers and then the last again. Yields when."""
    times = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            times.append(time.monotonic())
            status, headers, body = answers[min(len(times), len(answers)) - 1]
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())
            if status == 200:
                before_the_end()
                self.wfile.write(b"data: [DONE]\n\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        mesh.add("llm", OpenAI(base_url=url, model="m", **keys or {}), **options)
        try:
            yield times
        finally:
            server.shutdown()


async def ask(mesh):
    async with mesh:
        return await mesh.ask("llm", "hi", timeout=90)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(patience, "_FIRST_PAUSE", 0.02)


@pytest.fixture
def signs(monkeypatch):
    texts, progress = [], RunningTurn.progress

    async def noting(self, text, kind):
        texts.append(text)
        await progress(self, text, kind)

    monkeypatch.setattr(RunningTurn, "progress", noting)
    return texts


async def test_short_waits_are_made_in_place_and_are_signs_of_work(mesh, signs):
    other = script(mesh, "other", "stood in")
    rate = refusal(429, "You exceeded your current quota. Please retry in 2s.")
    answers = refusal(429, "quota", after="0.3"), refusal(503), refusal(529, after="soon"), rate, FINE
    with provider(mesh, *answers, fallback=["other"]) as times:
        result = await ask(mesh)
    assert (result.text, result.notices, result.turns, other) == ("fine", (), 1, [])
    assert times[1] - times[0] >= 0.3 and times[4] - times[3] >= 0.16
    assert signs.count("") >= 4


async def test_a_long_wait_puts_the_message_back_with_one_notice_and_no_fallback(mesh, monkeypatch):
    monkeypatch.setattr(patience, "_SHORT", 0)
    other = script(mesh, "other", "stood in")
    with provider(mesh, *[refusal(429, "slow down", after="0.3")] * 2, FINE, fallback=["other"]) as times:
        result = await ask(mesh)
    assert (result.status, result.text, result.turns, other) == ("completed", "fine", 1, [])
    assert reasons(result) == ["agent_down"] and "429: slow down" in result.notices[0].text
    assert times[1] - times[0] >= 0.3


async def test_after_a_tool_has_run_even_a_long_wait_is_made_in_place(mesh, monkeypatch):
    monkeypatch.setattr(patience, "_SHORT", 0)
    other = script(mesh, "other", "done")
    with provider(mesh, CALL, refusal(503, after="0.3"), FINE) as times:
        result = await ask(mesh)
    assert (result.text, result.notices, len(other), len(times)) == ("fine", (), 1, 3)
    assert times[2] - times[1] >= 0.3


@pytest.mark.parametrize(
    ("short", "after", "tries"), [(10, "0.1", 3), (0, "0.1", 3), (10, "3600", 1), (10, "0", 7), (10, None, 4)]
)
async def test_an_endpoint_that_says_so_for_ever_gives_way_to_the_fallback(
    mesh, monkeypatch, short, after, tries
):
    monkeypatch.setattr(patience, "_SHORT", short)
    script(mesh, "other", "stood in")
    with provider(mesh, refusal(529, after=after), keys={"max_wait": 0.25}, fallback=["other"]) as times:
        result = await ask(mesh)
    assert (result.status, result.text, len(times)) == ("completed", "stood in", tries)
    assert "529: busy" in result.notices[-2].text and "max_wait = 0.25s" in result.notices[-2].text


@pytest.mark.parametrize(
    "answer",
    [refusal(429, "No.", after="1", code="insufficient_quota"), refusal(429, "Insufficient balance")],
)
async def test_an_exhausted_quota_fails_at_once(mesh, answer):
    with provider(mesh, answer, FINE) as times:
        result = await ask(mesh)
    assert (result.status, len(times)) == ("failed", 1) and "plan and credit" in result.notices[0].text


@pytest.mark.parametrize(
    "delta",
    [{"reasoning_content": "hm"}, {"reasoning": "hm"}, {"tool_calls": [{"function": {"arguments": "{"}}]}],
)
async def test_reasoning_and_tool_calls_are_signs_of_work_that_show_nothing(mesh, signs, delta):
    with provider(
        mesh, streamed(delta), before_the_end=lambda: until_blocking(lambda: signs), keys={"tools": False}
    ):
        await ask(mesh)
    assert signs == [""]
