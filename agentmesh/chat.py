"""What a channel connector and the mesh pass to each other."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Protocol

import attrs

from agentmesh import values
from agentmesh.envelope import Attachment, Kind, Origin, Question

#: The commands that the mesh handles for every channel, with their descriptions.
COMMANDS: Mapping[str, str] = {
    "stop": "Stop your work here; add all, or an agent's name",
    "steer": "Correct your running work: /steer TEXT",
    "continue": "Go on from where a limit stopped your work",
    "new": "Start a fresh session",
    "agents": "List the agents",
    "status": "Show which agents are up and what is running",
    "usage": "Show the tokens and the money that you have used",
    "help": "Explain how to reach the agents",
}


@attrs.frozen(kw_only=True)
class Inbound:
    """A message from a sender whom the connector has already allowed."""

    text: str
    peer: str = attrs.field(converter=values.an_id)
    name: str = ""
    group: str | None = attrs.field(default=None, converter=values.optional_id)
    thread: str | None = attrs.field(default=None, converter=values.optional_id)
    #: The same id twice from one origin is one message.
    id: str | None = attrs.field(default=None, converter=values.optional_id)
    #: Whether all of our bots in this group see the message under this same ``id``.
    shared_id: bool = False
    #: Comes back as ``Origin.message_id``. The default is ``id``.
    message_id: str | None = attrs.field(default=None, converter=values.optional_id)
    attachments: Sequence[Attachment] = ()
    #: From a bot that the mesh doesn't run: it inherits the limits of the conversation's last chain.
    bot: bool = False
    #: Picks the agent outright, in place of the addressing rules.
    agent: str | None = None
    #: Whether it mentions this bot, where the platform takes that mention out of the text.
    mentioned: bool = False
    #: The agent that wrote the message that this one really replies to, if the connector knows.
    replied_agent: str | None = None
    #: Otherwise that message's sender, who may be another of our bots.
    replied_peer: str | None = attrs.field(default=None, converter=values.optional_id)
    #: Quoted or forwarded text. The agent sees it; its mentions and commands count for nothing.
    quoted: str = ""
    #: When it was sent, in Unix time. The agent is told if that is long ago.
    sent: float | None = None
    #: Where each of our bots in a group has its own ``id`` for one message: what is the same for all of them.
    fingerprint: str | None = None
    #: The id of the question that it answers. Without it, a person's next message answers their oldest one.
    answers: str | None = None
    #: For the press of a button, in place of the text: which of that question's options, counted from 0.
    option: int | None = None
    #: Whether it can be nothing but that answer, as from a form: never a command, and never a new message.
    answer_only: bool = False
    #: Whether its sender is shown an agent's interim words. False for a program that reads only replies.
    watched: bool = True


@attrs.frozen(kw_only=True)
class Outbound:
    """A message for a chat."""

    #: The same when delivery is tried again.
    id: str
    chain: str
    #: ``reply``, ``notice`` or ``progress`` (interim words); in the mirror also ``task`` and ``result``.
    kind: Kind
    #: An agent's name, or "mesh" for a notice.
    sender: str
    #: The agent that a mirrored message went to.
    recipient: str = ""
    #: Markdown, except in a notice, which is plain text.
    text: str
    #: Where it goes. ``origin.via`` is another channel when this one speaks for its own agent in a group.
    origin: Origin
    attachments: Sequence[Attachment] = ()
    reason: str | None = None
    #: Whether the sender's name should be shown: it is not the channel's own agent, or has a display name.
    labelled: bool = False
    #: The sender's ``display_name`` and ``avatar``, or "".
    display_name: str = ""
    avatar: str = ""
    #: For a channel that shows buttons. The text already holds the question and its numbered options.
    question: Question | None = None
    #: True only if no earlier call of ``send`` can have posted any of it.
    first_try: bool = attrs.field(default=False, eq=False)

    @property
    def author(self) -> str:
        """The name to show for the sender. As ``Inbound.replied_agent``, it leads back to that agent."""
        return self.display_name or self.sender


@attrs.frozen(kw_only=True)
class Progress:
    """A sign of life from a running turn. Best effort."""

    #: ``typing`` comes first and every few seconds, ``idle`` last. ``text`` is the answer so far.
    kind: Literal["typing", "text", "tool", "idle"]
    agent: str
    turn: str
    chain: str
    origin: Origin
    text: str = ""
    #: Whether the turn answers another agent, so that its text is not the reply.
    delegated: bool = False
    #: The agent's ``display_name`` and ``avatar``, or "".
    display_name: str = ""
    avatar: str = ""


@attrs.frozen(kw_only=True)
class Approval:
    """A question that only ``origin.peer`` may answer."""

    id: str
    agent: str
    chain: str
    origin: Origin
    #: Plain text. Untrusted.
    question: str
    #: The kind of action that the answer "always" allows for the rest of the session. Plain text. Untrusted.
    always: str = "this same action"
    #: The seconds after which it is denied.
    timeout: float = 300.0


#: "always" is a yes, also to the session's later approvals of that kind.
Verdict = bool | Literal["always"]


class Inbox(Protocol):
    """A channel's way into the mesh."""

    async def submit(self, message: Inbound) -> str | None:
        """Returns once the message is stored, with its chain's id.

        None means that it began no chain: it was a command, addressed nobody, or was refused (the
        mesh then tells the sender). Raises ``BusError`` if it could not be stored: submit it again.
        """

    def addressed(self, message: Inbound) -> bool:
        """Whether an agent would get this message. Saves downloading the files of one that none would."""

    async def open_question(self, message: Inbound) -> Question | None:
        """The question that ``message.answers`` names, if it is still open and is this sender's to answer."""

    async def announce(self, *, self_id: str = "", username: str = "", groups: Sequence[str] = ()) -> None:
        """Tells the mesh which bot this is and which groups it is in. A later call replaces an earlier."""

    def own_ids(self) -> frozenset[str]:
        """The ``self_id`` of all of the mesh's bots of this type."""

    def guests(self) -> Collection[str]:
        """The ids of those who have joined this channel by invitation. It changes, so ask each time."""

    def expects_guests(self) -> bool:
        """Whether an invitation to this channel is open."""

    async def redeem(self, message: Inbound) -> bool:
        """Takes a stranger's message, which no agent gets. False if it holds no invitation code.

        The mesh tells the sender what came of a code. Raises ``BusError`` as ``submit`` does.
        """

    def is_agent_name(self, name: str) -> bool:
        """Whether this is a name or an alias of one of the mesh's agents."""

    def wake(self, peer: str | None = None) -> None:
        """Offers again, now, the messages for which ``send`` raised ``Unavailable``: all, or one peer's.

        A channel that names a peer should name each one that returns, since the others are then tried rarely.
        """

    def agent_for_token(self, token: str) -> str | None:
        """The agent whose token this is, if any."""

    async def call_tool(
        self, token: str, name: str, arguments: Mapping[str, Any], *, host_session: str | None = None
    ) -> str:
        """Runs a mesh tool for the token's agent. A refusal is ordinary text that says why.

        Cancelling it cancels a blocking ask. Outside a turn, the late answer to ``send_to_agent`` comes
        to ``send`` with ``origin.channel == "agent"``, the agent as account and ``host_session`` as peer.
        """
