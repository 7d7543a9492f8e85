"""Turns tracing on where the environment names a collector. Only then is OpenTelemetry loaded."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import unquote

from agentmesh.errors import describe
from agentmesh.node.node import Node
from agentmesh.redaction import get_logger, register_secret

log = get_logger("agentmesh")


@asynccontextmanager
async def tracing(node: Node) -> AsyncIterator[None]:
    """A mistake here costs the spans, and not the mesh: the variables may be meant for other programs."""
    spans = None
    if _setting("ENDPOINT") and os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() != "none":
        for header in _setting("HEADERS").split(","):
            register_secret(unquote(header.partition("=")[2]).strip().rpartition(" ")[2])
        if _setting("PROTOCOL") not in ("", "http/protobuf"):
            log.warning("Spans go by http/protobuf, usually to port 4318, not by %s.", _setting("PROTOCOL"))
        try:
            from agentmesh.node.spans import Spans

            spans = Spans(node.config.mesh.name, node.id, node.services.bus.roster)
        except ImportError:
            log.warning(
                "$OTEL_EXPORTER_OTLP_ENDPOINT is set, but no spans are sent: that needs the extra `otel`. "
                "In agentmesh's checkout, run `pip install '.[otel]'`."
            )
        except Exception as error:
            log.warning("No spans are sent, since an OTEL_ variable is wrong: %s", describe(error))
    if spans:
        node.hooks.append(spans.note)
    try:
        yield
    finally:
        if spans:
            await spans.close()


def _setting(name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), "")
