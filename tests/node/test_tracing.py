"""Spans as a collector gets them: over HTTP, and read with OpenTelemetry's own protobufs."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentmesh import AgentError
from agentmesh.builtin.command import Command
from agentmesh.errors import Unavailable
from agentmesh.node import spans
from agentmesh.redaction import register_secret
from tests.waiting import until

pytestmark = pytest.mark.anyio


def fields(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


@pytest.fixture
def collector(monkeypatch):
    got = SimpleNamespace(spans=[], bytes=b"")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            got.bytes += body
            got.spans += [
                SimpleNamespace(raw=span, node=fields(group.resource.attributes), has=fields(span.attributes))
                for group in ExportTraceServiceRequest.FromString(body).resource_spans
                for scope in group.scope_spans
                for span in scope.spans
            ]
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        # A loaded machine must not pass for a dead collector.
        monkeypatch.setattr(spans, "_TIME_TO_FLUSH", 60)
        yield got
        server.shutdown()


def family_tree(got):
    """Each span's name and its parent's, in the order of their starts."""
    names = {s.raw.span_id: f"{s.has['gen_ai.agent.name']} {s.has['agentmesh.turn.status']}" for s in got}
    assert len(names) == len(got)
    return [
        (names[span.raw.span_id], names[span.raw.parent_span_id] if span.raw.parent_span_id else None)
        for span in sorted(got, key=lambda span: span.raw.start_time_unix_nano)
    ]


async def test_a_chain_over_two_nodes_is_one_trace_with_the_right_parents(make_mesh, collector):
    one, two = make_mesh(), make_mesh()

    @one.agent("lead")
    async def lead(turn):
        await turn.spend(input_tokens=100, output_tokens=10, cached_tokens=40, cost=0.25, model="small")
        return "private reply" if turn.kind == "result" else "@legal private task"

    @two.agent("legal")
    async def legal(turn):
        with pytest.raises(AgentError):
            await turn.ask("clerk", "private question")
        return "private opinion"

    @one.agent("clerk")
    async def clerk(turn):
        raise AgentError("private error")

    async with one, two:
        await until(lambda: len(one.agents) == 3)
        result = await one.ask("lead", "private request")
    assert {span.raw.trace_id.hex() for span in collector.spans} == {result.chain}
    assert family_tree(collector.spans) == [
        ("lead answered", None),
        ("legal answered", "lead answered"),
        ("clerk failed", "legal answered"),
        ("lead answered", "legal answered"),
    ]
    first, second, third, _ = sorted(collector.spans, key=lambda span: span.raw.start_time_unix_nano)
    assert second.raw.parent_span_id == first.raw.span_id
    assert first.node["service.name"] == second.node["service.name"] == "agentmesh"
    assert first.node["service.instance.id"] != second.node["service.instance.id"]
    assert first.raw.name == "invoke_agent lead"
    assert {key: value for key, value in first.has.items() if key.startswith("gen_ai")} == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "python",
        "gen_ai.agent.name": "lead",
        "gen_ai.conversation.id": "agent:lead:api:direct:local",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 40,
    }
    assert first.has["agentmesh.cost"] == 0.25
    assert not [key for key in second.has if "usage" in key or "cost" in key]
    assert (third.has["error.type"], third.raw.status.code) == (
        "agent_error",
        third.raw.status.STATUS_CODE_ERROR,
    )
    assert b"private" not in collector.bytes


async def test_repeated_unrun_and_continued_turns_leave_no_span_without_its_parent(mesh, collector):
    tries = []

    @mesh.agent("lead")
    async def lead(turn):
        tries.append(turn.id)
        if len(tries) == 1:
            raise Unavailable("busy", retry_after=0.01)
        return "done" if turn.kind == "result" else "@spent go"

    @mesh.agent("spent", daily_tokens=1, fallback=["spare"])
    async def spent(turn):
        await turn.spend(input_tokens=1)

    @mesh.agent("spare")
    async def spare(turn):
        return "here"

    async with mesh:
        await mesh.ask("spent", "use it up")
        whole = await mesh.ask("lead", "go")
        stopped = await mesh.ask("lead", "go", max_turns=1)
        continued = await mesh.result(await mesh.resume(stopped.chain))

    def tree_of(result):
        return family_tree([span for span in collector.spans if span.raw.trace_id.hex() == result.chain])

    assert tree_of(whole)[:3] == [
        ("lead postponed", None),
        ("lead answered", None),
        ("spent dropped", "lead answered"),
    ]
    assert tree_of(continued)[0] == ("spent dropped", None)


async def test_a_chain_that_continues_from_a_called_turn_has_a_root(make_mesh, collector):
    mesh = make_mesh(max_hops=2)

    @mesh.agent("lead")
    async def lead(turn):
        if turn.kind == "request":
            await turn.send("middle", "go")

    mesh.agent("middle")(lambda turn: "done" if turn.kind == "result" else "@last go")
    mesh.agent("last")(lambda turn: "here")
    async with mesh:
        chain = await mesh.resume((await mesh.ask("lead", "go")).chain)
        await mesh.result(chain)
    tree = family_tree([span for span in collector.spans if span.raw.trace_id.hex() == chain])
    assert tree[:2] == [("last answered", None), ("middle answered", "last answered")]


@pytest.mark.parametrize("log_text", [True, False])
async def test_text_goes_only_where_the_owner_asks_and_without_secrets(
    make_mesh, collector, monkeypatch, log_text
):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20the-collectors-key")
    register_secret("a-key-of-the-mesh")
    mesh = make_mesh(log_text=log_text)

    @mesh.agent("alpha")
    async def alpha(turn):
        await turn.spend(input_tokens=1, model="a-key-of-the-mesh")

    async with mesh:
        await mesh.ask("alpha", "see a-key-of-the-mesh the-collectors-key")
    [span] = collector.spans
    said = [{"role": "user", "parts": [{"type": "text", "content": "see *** ***"}]}]
    assert json.loads(span.has.get("gen_ai.input.messages", "[]")) == (said if log_text else [])
    assert b"a-key-of" not in collector.bytes


async def test_a_sampler_keeps_or_drops_whole_chains(mesh, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    mesh.agent("lead")(lambda turn: "done" if turn.kind == "result" else "@helper go")
    mesh.agent("helper")(lambda turn: "here")
    async with mesh:
        chains = [(await mesh.ask("lead", "go", id=number)).chain for number in range(10)]
    traces = [span.raw.trace_id.hex() for span in collector.spans]
    assert {traces.count(chain) for chain in chains} == {0, 3}


PROGRAM = """
import sys, threading, anyio
from agentmesh import Mesh

async def main():
    mesh = Mesh(nats=sys.argv[1], name=sys.argv[2])
    mesh.agent("echo")(lambda turn: turn.text)
    async with mesh:
        print((await mesh.ask("echo", "hello")).text)
anyio.run(main)
print(any(name.startswith("opentelemetry.sdk") for name in sys.modules))
print(any(thread.name == "last spans" for thread in threading.enumerate()))
"""


def run(nats_url, mesh_name):
    program = [sys.executable, "-c", PROGRAM, nats_url, mesh_name]
    return subprocess.run(program, capture_output=True, text=True, timeout=120, check=True)


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_neither_a_turn_nor_the_exit(
    nats_url, mesh_name, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        # Whatever waited for an export would outlast the test. The program ends while the SDK still does.
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
        assert run(nats_url, mesh_name).stdout == "hello\nTrue\nTrue\n"


@pytest.mark.slow
def test_nothing_is_loaded_unless_a_collector_is_named(nats_url, mesh_name):
    assert run(nats_url, mesh_name).stdout == "hello\nFalse\nFalse\n"


async def test_without_the_extra_the_mesh_runs_and_names_it(mesh, collector, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, spans.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    mesh.agent("echo")(lambda turn: turn.text)
    async with mesh:
        assert (await mesh.ask("echo", "hello")).text == "hello"
    assert "needs the extra `otel`" in caplog.text


async def test_an_agents_program_does_not_get_the_collectors_key(mesh, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=for-the-collector")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "team")
    mesh.add("alpha", Command(command=["sh", "-c", "env | grep ^OTEL_"]))
    async with mesh:
        assert (await mesh.ask("alpha", "go")).text == "OTEL_SERVICE_NAME=team"
