"""Keeps a wide chain's log linear: where its state is large, most entries hold only what they change."""

from __future__ import annotations

import json
from typing import Any, ClassVar

import attrs

from agentmesh.bus.records.changes import Change, Fields, changed, changes
from agentmesh.bus.records.codec import Unreadable, from_fields, to_fields
from agentmesh.envelope import Envelope
from agentmesh.result import Report
from agentmesh.routing.chain import Chain, Entry

#: The bytes of state from which patches pay.
WIDE = 8192
# The whole entry must not expire long before the patches that need it.
_OLDEST_BASE = 600.0


@attrs.frozen(kw_only=True)
class Patch:
    """An entry whose state is given as changes to that of the entry before."""

    FORMAT: ClassVar[int] = 2

    changes: list[Change]
    index: int
    messages: list[Envelope] = attrs.Factory(list)
    mirrored: list[Envelope] = attrs.Factory(list)
    report: Report | None = None

    @staticmethod
    def is_in(data: bytes) -> bool:
        return b'"changes":' in data[:32]

    def applied_to(self, state: Fields) -> Fields:
        try:
            return changed(state, self.changes)
        except (KeyError, TypeError, ValueError) as error:
            raise Unreadable("An entry of a chain's log doesn't fit the one before it.") from error

    def entry(self, state: Fields) -> Entry:
        chain = from_fields(Chain, state)
        return Entry(
            chain=chain, index=self.index, messages=self.messages, mirrored=self.mirrored, report=self.report
        )


@attrs.frozen(kw_only=True)
class Replay:
    """A chain's state as of one entry, and what it took to get there from the last whole one."""

    state: Fields
    index: int
    revision: int
    base_time: float
    base_size: int
    patched_size: int = 0

    @classmethod
    def of(cls, entry: Entry, revision: int) -> Replay:
        state = to_fields(entry.chain)
        return cls(
            state=state,
            index=entry.index,
            revision=revision,
            base_time=entry.chain.updated,
            base_size=_size(state),
        )

    def after(self, patch: Patch, revision: int) -> Replay | None:
        """None unless the patch is this entry or the next."""
        if revision == self.revision:
            return self
        if patch.index != self.index + 1 or revision < self.revision:
            return None
        return attrs.evolve(
            self,
            state=patch.applied_to(self.state),
            index=patch.index,
            revision=revision,
            patched_size=self.patched_size + _size(patch.changes),
        )

    def patch_for(self, entry: Entry) -> Patch | None:
        """None if a whole entry is due. That is once the patches outweigh one, so it at most doubles them."""
        chain = entry.chain
        if chain.ended or self.base_size < WIDE or chain.updated - self.base_time > _OLDEST_BASE:
            return None
        found = list(changes(self.state, to_fields(chain)))
        if self.patched_size + _size(found) > self.base_size:
            return None
        return Patch(
            changes=found,
            index=entry.index,
            messages=entry.messages,
            mirrored=entry.mirrored,
            report=entry.report,
        )


def _size(value: Any) -> int:
    return len(json.dumps(value))
