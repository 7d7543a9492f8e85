"""What the mesh reports about itself. Logs, ``tail``, ``trace``, metrics and the dashboard all read these."""

from __future__ import annotations

from typing import Literal

import attrs

from agentmesh.usage import Spent

EventType = Literal["message", "dropped", "turn_started", "turn_ended", "chain_ended", "connector", "spent"]


@attrs.frozen(kw_only=True)
class Event:
    """One thing that happened to a message, a turn, a chain or a connector."""

    type: EventType
    time: float
    chain: str = ""
    #: The message's id, which is also its turn's.
    id: str = ""
    #: The turn that sent the message.
    parent: str | None = None
    kind: str = ""
    sender: str = ""
    #: The agent that gets the message or runs the turn, "" for the origin, or the connector's name.
    recipient: str = ""
    session: str = ""
    hops_left: int | None = None
    #: The start of the message's text, unless ``log_text`` is off; or why a connector is down.
    text: str = ""
    reason: str | None = None
    #: A turn's: answered, silent, failed, cancelled, cut_off or postponed. A chain's: as in Result.
    #: A connector's: up or down.
    status: str = ""
    #: How long the turn or the chain took, in seconds.
    duration: float | None = None
    #: A turn's attempt, or how many turns the chain ran.
    count: int | None = None
    #: For a turn, whom it works for: the channel's NAME or a client's ``channel``, and the person's id.
    #: A message for the origin has ``peer`` too.
    channel: str = ""
    peer: str = ""
    #: What a turn used, by model ("" if it is not known). ``spent`` has what was reported after its end.
    spent: dict[str, Spent] = attrs.field(factory=dict, hash=False)
