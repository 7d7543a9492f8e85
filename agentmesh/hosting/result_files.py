"""The files that a task leaves in an agent's ``results_dir``."""

from __future__ import annotations

import json
import secrets
from pathlib import Path
from typing import Any

from agentmesh.envelope import Envelope
from agentmesh.result import Report
from agentmesh.routing.files import safe_name

_LONGEST_SUMMARY = 500
_LARGEST_RESULT_FILE = 1_000_000


class TaskFiles:
    """The result file and the report of one request or task."""

    def __init__(self, folder: Path, message: Envelope) -> None:
        # A task can take several turns, if the agent delegates. They all share its files.
        id = safe_name((message.callers and message.callers[-1].task) or message.chain)
        self._result = folder / f"result-{id}.json"
        self._report = folder / f"report-{id}.md"

    def prepare(self) -> str:
        """Makes the folder, and returns what the agent is told."""
        self._result.parent.mkdir(parents=True, exist_ok=True)
        return (
            f"[mesh] When you are done, write {self._result} as a JSON object with "
            '"status" ("completed" or "failed"), "summary", "artifacts": {"report_path": a path or null} '
            f'and "error" (text or null). A long answer belongs in {self._report}.'
        )

    def conclude(self, status: str, text: str, error: str | None) -> Report:
        """Keeps the agent's own result if its turn ended well and the file is valid; else writes one."""
        fields = self._written_by_agent() if error is None else None
        if len(text) > _LONGEST_SUMMARY and (self._written_by_mesh() or not self._report.exists()):
            _write(self._report, text)
        if fields is None:
            fields = {
                "status": status,
                "summary": text[:_LONGEST_SUMMARY] + ("…" if len(text) > _LONGEST_SUMMARY else ""),
                "artifacts": {"report_path": str(self._report) if self._report.exists() else None},
                "error": error,
                "written_by": "mesh",
            }
            _write(self._result, json.dumps(fields, ensure_ascii=False, indent=2) + "\n")
        return Report(
            path=str(self._result),
            status=fields["status"],
            summary=fields["summary"],
            report_path=(fields.get("artifacts") or {}).get("report_path"),
            error=fields.get("error"),
        )

    def _read(self) -> dict[str, Any]:
        try:
            if not self._result.is_file() or self._result.stat().st_size > _LARGEST_RESULT_FILE:
                return {}
            fields = json.loads(self._result.read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return fields if isinstance(fields, dict) else {}

    def _written_by_mesh(self) -> bool:
        return self._read().get("written_by") == "mesh"

    def _written_by_agent(self) -> dict[str, Any] | None:
        fields = self._read()
        artifacts = fields.get("artifacts") or {}
        valid = (
            fields.get("written_by") != "mesh"
            and all(isinstance(fields.get(key), str) for key in ("status", "summary"))
            and isinstance(artifacts, dict)
            and isinstance(artifacts.get("report_path"), str | None)
            and isinstance(fields.get("error"), str | None)
        )
        return fields if valid else None


def _write(path: Path, text: str) -> None:
    """A script that polls the folder never sees half a file."""
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    temporary.write_text(text, encoding="utf-8")
    temporary.replace(path)
