"""What a NATS account may store, as ``$JS.API.INFO`` tells it."""

from __future__ import annotations

import math
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Account:
    """An account's limits for streams with a given number of replicas. Bytes are those of one replica."""

    max_streams: float
    #: For each stream.
    max_consumers: float
    max_storage: float
    max_stream_bytes: float
    max_bytes_required: bool
    stored: int
    #: A hosting plan has limits for each number of replicas. Elsewhere, all streams share one set.
    is_tiered: bool

    @classmethod
    def of(cls, info: dict[str, Any], replicas: int) -> Account:
        tiers = info.get("tiers")
        tier = tiers.get(f"R{replicas}", {"limits": {"max_storage": 0}}) if tiers else info
        limits = tier.get("limits", {})
        storage = limits.get("max_storage", -1)
        return cls(
            max_streams=_limit(limits.get("max_streams")),
            max_consumers=_limit(limits.get("max_consumers")),
            # Here alone, 0 means none.
            max_storage=math.inf if storage < 0 else storage // (1 if tiers else replicas),
            max_stream_bytes=_limit(limits.get("storage_max_stream_bytes")),
            max_bytes_required=limits.get("max_bytes_required", False),
            stored=tier.get("storage", 0) // replicas,
            is_tiered=bool(tiers),
        )

    @property
    def is_limited(self) -> bool:
        return (
            self.max_bytes_required or min(self.max_streams, self.max_consumers, self.max_storage) < math.inf
        )


def _limit(number: int | None) -> float:
    return number if number and number > 0 else math.inf
