"""How a run ended, read from its last response or from the session's transcript. No I/O."""

from __future__ import annotations

from agentmesh.connector import AgentError
from agentmesh_openclaw.frames import Frame, list_at, message_text, text_at, value_at

_LONGEST_ERROR = 1000


class Aborted(AgentError):
    """The error of a turn that was aborted on OpenClaw's side."""

    def __init__(self) -> None:
        super().__init__("The turn was aborted in OpenClaw.")


def is_pending(response: Frame) -> bool:
    return bool(response.get("ok")) and text_at(response, "payload", "status") in ("accepted", "in_flight")


def was_aborted(payload: object) -> bool:
    return text_at(payload, "stopReason") == "rpc"


def reply_in_response(response: Frame) -> str:
    """The reply, or "" for silence. Raises ``AgentError``: failures come with ``ok`` true as well."""
    payload = response.get("payload")
    if was_aborted(payload):
        raise Aborted
    parts = [part for part in list_at(payload, "result", "payloads") if not value_at(part, "isReasoning")]
    errors = [text_at(part, "text") for part in parts if value_at(part, "isError")]
    said = [text for part in parts if not value_at(part, "isError") and (text := _with_media(part))]
    if response.get("ok") and text_at(payload, "status") == "ok" and (said or not errors):
        return "\n\n".join(said)
    if _chose_silence(payload):
        return ""
    cause = text_at(response, "error", "message") or " ".join(errors) or text_at(payload, "summary")
    raise AgentError(f"OpenClaw: {cause[:_LONGEST_ERROR] or 'the turn failed, and no cause was given'}")


def _with_media(part: object) -> str:
    """The gateway lifts ``MEDIA:`` lines out of the text. The mesh decides what they may send."""
    media = list_at(part, "mediaUrls") or [value_at(part, "mediaUrl")]
    lines = [text_at(part, "text"), *(f"MEDIA:{url}" for url in media if isinstance(url, str))]
    return "\n".join(filter(None, lines))


def _chose_silence(payload: object) -> bool:
    """OpenClaw calls it a failure when the model insists on not answering a person."""
    meta = value_at(payload, "result", "meta")
    return (
        text_at(meta, "error", "kind") == "incomplete_turn"
        and text_at(meta, "finalAssistantRawText").strip() == "NO_REPLY"
    )


class Transcript:
    """What ``chat.history`` knows of one run. Protocol 3 marks no rows, so there it knows nothing."""

    def __init__(self, history: Frame, run_id: str) -> None:
        rows = list_at(history, "messages")
        keys = [text_at(row, "idempotencyKey") for row in rows]
        found = f"{run_id}:user" in keys
        self._run_id = run_id
        self._rows = rows[keys.index(f"{run_id}:user") + 1 :] if found else []
        self._session = history.get("sessionInfo") if found else None
        #: The id of the run that is going on in the session, or "".
        self.active_run = text_at(history, "inFlightRun", "runId")

    @property
    def is_running(self) -> bool:
        # Between a crash and the gateway's own resumption, the status is all that tells.
        return bool(value_at(self._session, "hasActiveRun")) or text_at(self._session, "status") == "running"

    def reply(self) -> str | None:
        """The reply, or None if the transcript doesn't hold it whole. Raises ``Aborted``."""
        status = text_at(self._session, "status")
        if status == "killed":
            raise Aborted
        if status != "done" or any(map(_is_cut_short, self._answers())):
            return None
        return "\n\n".join(filter(None, map(message_text, self._answers()))) or None

    def _answers(self) -> list[object]:
        # Rows with another stop reason, or none, hold what the model said on its way to a tool.
        answers = [
            row
            for row in self._rows
            if text_at(row, "role") == "assistant"
            and (text_at(row, "stopReason") in ("stop", "length") or _is_cut_short(row))
        ]
        # After a crash the gateway finishes the run under a new id.
        own = [row for row in answers if text_at(row, "__openclaw", "runId") == self._run_id]
        return own or answers[:1]


def _is_cut_short(row: object) -> bool:
    return bool(value_at(row, "__openclaw", "truncated"))
