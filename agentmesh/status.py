"""What is running where, and what waits."""

from __future__ import annotations

from typing import Literal

import attrs

State = Literal["up", "down", "standby"]


@attrs.frozen(kw_only=True)
class ConnectorStatus:
    """How one agent or channel is doing."""

    name: str
    role: Literal["agent", "channel"]
    type: str
    state: State
    #: Why it is down.
    problem: str = ""
    running: int = 0
    #: Messages that wait for it. Only the mesh's status counts them.
    waiting: int = 0


@attrs.frozen(kw_only=True)
class TurnStatus:
    """A turn that is running."""

    id: str
    agent: str
    chain: str
    session: str
    sender: str
    began: float


@attrs.frozen(kw_only=True)
class NodeStatus:
    """One process of a mesh, as it describes itself."""

    id: str
    host: str
    pid: int
    began: float
    #: Its HTTP listener, if it has one.
    url: str | None = None
    connectors: tuple[ConnectorStatus, ...] = ()
    turns: tuple[TurnStatus, ...] = ()
    #: Why the mesh takes no new messages, if this node's embedded server is short of disk.
    problem: str = ""
    #: The newest stored format that it reads.
    reads: int = 1


@attrs.frozen(kw_only=True)
class MeshStatus:
    """A whole mesh at one moment: what ``client.status()`` returns."""

    name: str
    nodes: tuple[NodeStatus, ...]
    #: Each agent and channel once: up if any node has it up.
    connectors: tuple[ConnectorStatus, ...]


@attrs.frozen(kw_only=True)
class Session:
    """One of an agent's sessions, current or ended."""

    agent: str
    key: str
    began: float
    last_turn: float
    turns: int
    #: None for a current session; else "reset", "idle", "topic" or "run".
    ended_by: str | None


@attrs.frozen(kw_only=True)
class SetAside:
    """A message that the mesh gave up on."""

    id: str
    time: float
    reason: str
    detail: str
    #: The agent or channel that it was for.
    recipient: str
    #: These are empty if it could not be decoded; ``text`` then holds the start of its bytes.
    chain: str = ""
    kind: str = ""
    sender: str = ""
    text: str = ""
