"""The versions of nats-server that the mesh can use."""

from __future__ import annotations

import re

Version = tuple[int, ...]

OLDEST_SERVER: Version = (2, 9, 0)
#: Clustered 2.9 lets many concurrent updates of one revision win, which would void every limit.
OLDEST_CLUSTER: Version = (2, 10, 26)


def parse_version(text: str) -> Version | None:
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else None


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
