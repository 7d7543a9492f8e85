"""The file in which the program of a ``command`` agent reports what it has used."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import attrs

from agentmesh.connector import AgentError, Refused, Turn, UsageError, innermost, redact

VARIABLE = "AGENTMESH_USAGE"

_KEYS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost", "model")
_MAX_BYTES = 2**20
_READ_EVERY = 0.5
#: A program that reports and then prints its answer gets the time for that.
_LAST_WORDS = 3.0
_LAST_COUNT = 5.0
_LINE = re.compile(r"\S.{0,200}")
_JSON = json.JSONDecoder()


@asynccontextmanager
async def counting(turn: Turn) -> AsyncIterator[Path]:
    """Yields a new file, and counts it however the block ends. A budget or a bad report ends the block."""
    with TemporaryDirectory(prefix="agentmesh-", ignore_cleanup_errors=True) as folder:
        reports = _Reports(Path(folder, "usage.jsonl"), turn)
        reports.path.touch()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(reports.watch)
                yield reports.path
                tasks.cancel_scope.cancel()
        except BaseException as error:
            with anyio.move_on_after(_LAST_COUNT, shield=True), suppress(AgentError):
                await reports.count(is_whole=True)
            raise innermost(error) from None
        await reports.count(is_whole=True)


@attrs.define
class _Reports:
    """JSON objects, one after another, each of which is one ``turn.spend``."""

    path: Path
    _turn: Turn
    _text: str = attrs.field(init=False, default="")
    _counted: int = attrs.field(init=False, default=0)
    _over_budget: Refused | None = attrs.field(init=False, default=None)

    async def watch(self) -> None:
        """Counts the reports as they come. Raises the reason to stop the program, once there is one."""
        while not self._over_budget:
            await anyio.sleep(_READ_EVERY)
            await self.count(is_whole=False)
        await anyio.sleep(_LAST_WORDS)
        raise self._over_budget

    async def count(self, *, is_whole: bool) -> None:
        """Counts every new report that is sound, and then raises ``AgentError`` for the first that is not."""
        self._read()
        faults = []
        while line := _LINE.search(self._text, self._counted):
            try:
                report, self._counted = _JSON.raw_decode(self._text, line.start())
                await self._spend(report)
            except UsageError as error:
                faults.append(str(error).removeprefix("spend: "))
            except (ValueError, RecursionError):
                if not is_whole:
                    break
                faults.append(f"expected a JSON object, got {redact(line[0])[:80]!r}.")
                self._counted = line.end()
        if faults:
            raise _refusal(faults[0])

    async def _spend(self, report: object) -> None:
        if not isinstance(report, dict):
            raise UsageError(f"expected a JSON object, got {redact(json.dumps(report))[:80]}.")
        if unknown := [key for key in report if key not in _KEYS]:
            raise UsageError(f"{redact(unknown[0])[:80]!r} is none of {', '.join(_KEYS)}.")
        try:
            await self._turn.spend(**report)
        except Refused as refusal:
            self._over_budget = refusal

    def _read(self) -> None:
        try:
            with self.path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise _refusal(f"it can't be read ({error.strerror}).") from None
        if len(data) > _MAX_BYTES:
            raise _refusal("it is over 1 MiB. Report less often.")
        text = data.decode("utf-8-sig", errors="replace")
        if not text.startswith(self._text[: self._counted]):
            raise _refusal("a report was overwritten. Append to the file, as >> does.")
        self._text = text


def _refusal(cause: str) -> AgentError:
    return AgentError(f"The usage in ${VARIABLE} is refused: {cause}")
