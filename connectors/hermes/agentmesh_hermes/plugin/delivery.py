"""What Hermes delivers to ``agentmesh:TARGET``: a task for an agent, or a post in a chat."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from typing import Any

from .line import Line, MeshError, Unreachable

log = logging.getLogger(__name__)

# Long enough for a restart of the mesh, and shorter than the 60 s that cron waits.
_PATIENCE = 20.0
_WRAPPER = re.compile(
    r"Cronjob Response: [^\n]*\n\(job_id: (?P<job>[^\n]*)\)\n-+\n\n(?P<text>.*?)"
    r"\s*To stop or manage this job, send me a new message[^\n]*\s*",
    re.DOTALL,
)
_FAILURE = re.compile(r"⚠️? Cron (watchdog )?'[^\n]*' (script )?failed")


async def deliver(line: Line, target: str, content: str, job: str | None = None) -> str | None:
    """Returns what went wrong, if anything."""
    from gateway.response_filters import is_intentional_silence_response

    if wrapped := _WRAPPER.fullmatch(content):
        job, content = wrapped["job"], wrapped["text"]
    if not content.strip() or is_intentional_silence_response(content):
        return None
    if _FAILURE.match(content):
        # An agent would answer it. Hermes keeps the cause with the job.
        log.warning("Job %s failed, so nothing went to %s.", job, target)
        return None
    tool, key, receipt = ("post", "to", "Posted") if ":" in target else ("send_to_agent", "agent", "Sent")
    # All the runs of one job are one conversation.
    session = f"cron:{job}" if job else "send"
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            said = await asyncio.to_thread(line.call, tool, {key: target, "text": content}, session)
        except MeshError as error:
            if not isinstance(error, Unreachable) or time.monotonic() > deadline:
                return str(error)
            await asyncio.sleep(1)
        else:
            return None if said.startswith(receipt) else said


async def without_gateway(line: Line, config: Any, target: str, content: str, **_: Any) -> dict[str, Any]:
    error = await deliver(line, target, content)
    return {"error": error} if error else {"success": True}
