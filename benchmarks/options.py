"""How much to run, and on what."""

from pathlib import Path

import attrs

from tests.real.cache import CACHE
from tests.servers import RECENT_SERVER

#: The venv of the peers and the profiler.
PEERS: Path = CACHE / "bench"


@attrs.frozen(kw_only=True)
class Options:
    server: Path = RECENT_SERVER
    sync_always: bool = False
    #: None means the number that suits each case.
    rounds: int | None = None
    seconds: float = 2.0
    #: The systems of the echo case. None means the usual ones.
    systems: list[str] | None = None
    #: The earlier code to compare with. This one is the first release.
    commit: str = "5fb5dda"
    old_growth: bool = False
    sessions: int = 100_000
    agents: int = 500
    profile: str | None = None
