"""What Linux tells of a process. Elsewhere it is never dying, and takes no memory."""

from __future__ import annotations

import re
import signal
from pathlib import Path


def is_dying(pid: int | None) -> bool:
    status = _status(pid)
    pending = re.search(rb"\nShdPnd:\s*(\w+)", status)
    return b"\nState:\tZ" in status or bool(pending and int(pending[1], 16) & (1 << (signal.SIGKILL - 1)))


def resident_bytes(pid: int | None) -> int:
    kibibytes = re.search(rb"\nVmRSS:\s*(\d+)", _status(pid))
    return int(kibibytes[1]) * 1024 if kibibytes else 0


def _status(pid: int | None) -> bytes:
    try:
        return Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return b""
