"""Holds an approval from the answer that shows it until the message that decides it."""

from __future__ import annotations

from collections.abc import Mapping

import anyio
import attrs

from agentmesh.chat import Approval, Verdict

VERDICTS: Mapping[str, Verdict] = {"yes": True, "no": False, "always": "always"}


@attrs.define
class _Pending:
    """An approval that waits."""

    approval: Approval
    decided: anyio.Event = attrs.Factory(anyio.Event)
    verdict: Verdict = False


class Approvals:
    """Nothing is stored: when the channel starts again, the mesh asks again, under the same id."""

    def __init__(self) -> None:
        self._pending: dict[str, _Pending] = {}
        self._arrival = anyio.Event()

    async def ask(self, approval: Approval) -> Verdict:
        self._pending[approval.id] = pending = _Pending(approval)
        self._arrival.set()
        self._arrival = anyio.Event()
        try:
            await pending.decided.wait()
            return pending.verdict
        finally:
            self._pending.pop(approval.id, None)

    async def next_of(self, chain: str) -> Approval:
        """Waits until the chain has one."""
        while True:
            for pending in self._pending.values():
                if pending.approval.chain == chain:
                    return pending.approval
            await self._arrival.wait()

    def is_open(self, id: str) -> bool:
        return id in self._pending

    def decide(self, id: str, verdict: Verdict) -> None:
        pending = self._pending.pop(id)
        pending.verdict = verdict
        pending.decided.set()
