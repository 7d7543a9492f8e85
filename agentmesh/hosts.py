"""How a connector finds its host on this machine, for ``agentmesh init`` and ``agentmesh doctor``."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

import attrs

__all__ = ["LONGEST_WAIT", "FindsHost", "Host", "Secret", "short_path"]

#: The types of connector whose hosts are looked for.
HOST_TYPES = ("openclaw", "hermes-acp")
#: The seconds that a host must allow for a wait on other agents: as long as their mail waits by default.
#: A host's clock runs on while the mesh's stands still, so anything shorter would cut off good work.
LONGEST_WAIT = 7 * 24 * 3600


@attrs.frozen(kw_only=True)
class Secret:
    """A key that mesh.toml takes from a variable."""

    key: str
    variable: str
    #: What it is, as in "the gateway token".
    meaning: str
    #: None if the host's files don't give it.
    value: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class Host:
    """What it takes to make a host an agent."""

    #: The NAME to give it in ``[agents.NAME]``.
    agent: str
    description: str
    #: What was found where, for the user.
    summary: str
    #: The connector's keys. None of them holds a secret.
    keys: Mapping[str, str | list[str]]
    secret: Secret | None = None
    #: Those of the keys that every agent takes, such as ``workspace``.
    options: Mapping[str, str] = attrs.field(factory=dict)


@runtime_checkable
class FindsHost(Protocol):
    """A connector class that knows where its host keeps its files. It only reads them, and runs nothing.

    Both methods raise ``UsageError`` if what they find, or are pointed to, can't be used.
    """

    @classmethod
    def find_host(cls, place: str | None) -> Host | None:
        """The host at a path or an address that the user named; with None, in its usual place, if any."""

    @classmethod
    def polled_bots(cls, home: Path | None) -> Mapping[str, Path]:
        """The token of each chat bot that the host is set to run, with the file that says so."""


def short_path(path: Path) -> str:
    """With ``~`` for the user's home."""
    home = Path.home()
    return str("~" / path.relative_to(home) if path.is_relative_to(home) and home != home.parent else path)
