"""What a run has used, read from its last response and from the session's transcript. No I/O."""

from __future__ import annotations

import math
from collections.abc import Collection
from decimal import Decimal
from typing import Any, NamedTuple

from agentmesh_openclaw.frames import Frame, count_at, list_at, text_at, value_at

_NANOS = 10**9


class Amount(NamedTuple):
    """Tokens as OpenClaw counts them, with the cache's apart, and their cost in billionths of a dollar."""

    fresh: int = 0
    cached: int = 0
    written: int = 0
    output: int = 0
    #: OpenClaw writes 0 where it has no price.
    nanos: int = 0


class Tally:
    """A run's usage so far, and how much of it the mesh has been told."""

    def __init__(self, told: Amount) -> None:
        self.told = told
        self._calls: dict[str, Amount] = {}
        self._stated = Amount()
        self._model = ""

    def read_response(self, response: Frame) -> None:
        """Only this total has the calls of a compaction. An aborted or failed run has none."""
        meta = value_at(response, "payload", "result", "meta", "agentMeta")
        self._stated = _amount(meta, value_at(meta, "costUsd"))
        self._model = text_at(meta, "model") or self._model

    def read_history(self, history: Frame, run_ids: Collection[str], *, since: int) -> None:
        for row in _rows_of(run_ids, list_at(history, "messages"), since):
            if any(amount := _amount(row, value_at(row, "usage", "cost", "total"))):
                self._calls[text_at(row, "__openclaw", "id") or str(count_at(row, "timestamp"))] = amount
                self._model = text_at(row, "model") or self._model

    def news(self) -> dict[str, Any] | None:
        """The arguments of ``turn.spend`` for what is untold, which from now on counts as told."""
        before = self.told
        seen = map(sum, zip(Amount(), *self._calls.values(), strict=True))
        self.told = Amount(*map(max, before, seen, self._stated))
        new = Amount(*(now - then for now, then in zip(self.told, before, strict=True)))
        if not (new.fresh or new.cached or new.written or new.output):
            return None
        # What went untold of the cost before, the mesh has priced by itself.
        is_priced = new.nanos and (before.nanos or not any(before))
        return {
            "input_tokens": new.fresh + new.cached + new.written,
            "output_tokens": new.output,
            "cached_tokens": new.cached,
            "cache_write_tokens": new.written,
            "cost": Decimal(new.nanos) / _NANOS if is_priced else None,
            "model": self._model or None,
        }


def _rows_of(run_ids: Collection[str], rows: list[Any], since: int) -> list[Any]:
    """After a crash the run goes on under an id that we may not know. Protocol 3 marks rows by time alone."""
    found, is_ours = [], False
    for row in rows:
        key, run_id = text_at(row, "idempotencyKey"), text_at(row, "__openclaw", "runId")
        if key.startswith("agentmesh-") and key.endswith(":user"):
            is_ours = key.removesuffix(":user") in run_ids
        elif is_ours or run_id in run_ids or (not run_id and 0 < since <= count_at(row, "timestamp")):
            found.append(row)
    return found


def _amount(record: object, cost: object) -> Amount:
    counts = [value_at(record, "usage", key) or 0 for key in ("input", "cacheRead", "cacheWrite", "output")]
    if not all(type(count) is int and count >= 0 for count in counts):
        return Amount()
    is_priced = isinstance(cost, int | float) and not isinstance(cost, bool) and 0 < cost < math.inf
    return Amount(*counts)._replace(nanos=round(Decimal(str(cost)) * _NANOS) if is_priced else 0)
