"""A span for each turn, made from this node's events.

A trace's id is its chain's, and a span's follows from its turn's. So any node can name a span's parent, and
messages carry nothing for it.
"""

from __future__ import annotations

import json
import os
import re
import secrets
import threading
import time
from collections.abc import Sequence

import anyio
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from agentmesh.bus.newest import Newest
from agentmesh.bus.roster import Roster
from agentmesh.envelope import digest
from agentmesh.errors import Reason
from agentmesh.events import Event
from agentmesh.redaction import redact
from agentmesh.spending.tally import Tally

_CAPTURE_TEXT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_TRACE_ID = re.compile(r"(?!0+$)[0-9a-f]{32}")
# SALT-NUMBER
_NUMBERED = re.compile(r"(.+)-\d+")
_TIME_TO_FLUSH = 1.0
_TURNS_REMEMBERED = 10_000


class Spans:
    """An event hook that never waits: the SDK's thread sends the spans, and its queue is bounded."""

    def __init__(self, mesh: str, node: str, roster: Roster) -> None:
        self._roster = roster
        self._ids = _Ids()
        self._exporter = _Exporter()
        resource = Resource.create({"service.instance.id": node, "agentmesh.mesh": mesh})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "agentmesh"}))
        # Not the global provider, which belongs to the program that runs the mesh.
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(self._exporter))
        self._tracer = self._provider.get_tracer("agentmesh")
        self._wants_text = os.environ.get(_CAPTURE_TEXT, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )
        self._texts: Newest[str, str] = Newest(_TURNS_REMEMBERED)
        self._ended: Newest[str, None] = Newest(_TURNS_REMEMBERED)

    def note(self, event: Event) -> None:
        if event.type == "turn_started" and self._wants_text:
            self._texts.keep(event.id, event.text)
        elif event.type == "turn_ended" or _is_turn_that_never_ran(event):
            self._record(event)

    async def close(self) -> None:
        """Gives the last spans a moment, unless the collector is known to be away."""
        # A daemon, since the SDK would hold up the exit for as long as it retries.
        closing = threading.Thread(target=self._provider.shutdown, name="last spans", daemon=True)
        closing.start()
        with anyio.move_on_after(_TIME_TO_FLUSH, shield=True):
            while closing.is_alive() and not self._exporter.is_failing:
                await anyio.sleep(0.01)

    def _record(self, event: Event) -> None:
        self._ids.trace = int(event.chain if _TRACE_ID.fullmatch(event.chain) else digest(event.chain), 16)
        # Only one attempt can bear the turn's id. The others stand beside it.
        runs_again = event.status in ("cut_off", "postponed") or event.reason == Reason.STEERED
        if runs_again or event.id in self._ended:
            self._ids.span = _span_id(secrets.token_hex())
        else:
            self._ids.span = _span_id(event.id)
            self._ended.keep(event.id, None)
        name = f"invoke_agent {event.recipient}"
        span = self._tracer.start_span(
            name,
            self._parent(event, name),
            attributes=self._attributes(event),
            start_time=int((event.time - (event.duration or 0)) * 1e9),
        )
        if event.status in ("failed", "cut_off") or event.type == "dropped":
            span.set_attribute("error.type", event.reason or event.status)
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(event.time * 1e9))

    def _parent(self, event: Event, name: str) -> Context:
        if not (event.parent and self._is_in_same_chain(event.parent, event)):
            return Context()
        # What the sampler says of the chain's first span, whichever node has that.
        decision = self._provider.sampler.should_sample(Context(), self._ids.trace, name).decision
        flags = trace.TraceFlags(int(decision is Decision.RECORD_AND_SAMPLE))
        parent = trace.SpanContext(self._ids.trace, _span_id(event.parent), is_remote=True, trace_flags=flags)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())

    def _is_in_same_chain(self, parent: str, turn: Event) -> bool:
        """A first turn's parent may be its chain's salt, or a turn of the chain that this one continues."""
        ours, theirs = _NUMBERED.fullmatch(turn.id), _NUMBERED.fullmatch(parent)
        if ours and theirs:
            return ours[1] == theirs[1]
        # A call's id names no chain, but only a first turn has all of its hops left.
        most_hops = max((card.max_hops for card in self._roster.directory.agents.values()), default=0)
        return not ours or (ours[1] != parent and (turn.hops_left or 0) < most_hops)

    def _attributes(self, event: Event) -> dict[str, str | int | float]:
        usage, card = Tally.of(event).usage, self._roster.directory.agents.get(event.recipient)
        text = self._texts.pop(event.id, "")
        messages = [{"role": "user", "parts": [{"type": "text", "content": text}]}]
        attributes: dict[str, str | int | float | None] = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": (card and card.type) or "agentmesh",
            "gen_ai.agent.name": event.recipient,
            "gen_ai.conversation.id": event.session,
            "gen_ai.request.model": max(event.spent, key=lambda m: event.spent[m].tokens, default=None),
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.input.messages": text and json.dumps(messages, ensure_ascii=False),
            "agentmesh.cost": usage.cost,
            "agentmesh.turn.id": event.id,
            "agentmesh.turn.kind": event.kind,
            "agentmesh.turn.status": event.status or "dropped",
            "agentmesh.turn.reason": event.reason,
        }
        return {
            key: redact(str(value)) if isinstance(value, str) else value
            for key, value in attributes.items()
            if value is not None and value != ""
        }


class _Ids(IdGenerator):
    """Gives the next span the ids that were set for it."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class _Exporter(OTLPSpanExporter):
    """The SDK's exporter, which also tells whether the collector answers."""

    _has_failed = False
    _busy_since: float | None = None

    @property
    def is_failing(self) -> bool:
        since = self._busy_since
        return self._has_failed or (since is not None and time.monotonic() - since > _TIME_TO_FLUSH)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._busy_since = time.monotonic()
        result = super().export(spans)
        self._has_failed, self._busy_since = result is not SpanExportResult.SUCCESS, None
        return result


def _span_id(turn: str) -> int:
    return int(digest(turn)[:16], 16) or 1


def _is_turn_that_never_ran(event: Event) -> bool:
    """It can be a parent all the same, as of a fallback's turn. One that was called off can't."""
    is_closed_turn = event.type == "dropped" and bool(event.id and event.session) and not event.kind
    return is_closed_turn and event.reason not in (Reason.CANCELLED, Reason.ABANDONED)
