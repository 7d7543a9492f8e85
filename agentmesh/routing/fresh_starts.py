"""When a session starts afresh. Each stretch between two fresh starts is a life, with its own key."""

from __future__ import annotations

import attrs

from agentmesh.envelope import Envelope, Kind
from agentmesh.routing.topics import related, topic_of
from agentmesh.settings import AgentOptions

_EARLIER_LIVES_KEPT = 10
_RECENT_TOPICS_KEPT = 3


@attrs.frozen(kw_only=True)
class Life:
    """A session from one fresh start to the next."""

    number: int = 0
    began: float
    last_turn: float
    turns: int = 0
    #: "reset", "idle", "topic" or "run", once it is over.
    ended_by: str | None = None


@attrs.frozen(kw_only=True)
class SessionState:
    """What the mesh knows of a session. It is stored in the cursor of the session's mailbox."""

    agent: str
    key: str
    life: Life
    earlier: tuple[Life, ...] = ()
    topics: tuple[tuple[str, ...], ...] = ()
    #: The last of the group's recent messages that the agent has been shown.
    line: int = 0

    def key_of(self, life: Life) -> str:
        return f"{self.key}:new:{life.number}" if life.number else self.key


def enter(
    state: SessionState | None, message: Envelope, options: AgentOptions, now: float, *, reset: bool
) -> SessionState:
    """The session as it is for this message's turn. Its ``line`` is still the one from before."""
    # A result carries on earlier work, so neither a long wait nor other words make it a new subject.
    opens_subject = message.kind is not Kind.RESULT
    topic = topic_of(message.text) if options.topic_reset else frozenset()
    if state is None:
        state = SessionState(
            agent=message.recipient, key=message.session, life=Life(began=now, last_turn=now)
        )
    elif cause := "reset" if reset else _fresh_start(state, options, now, topic, opens_subject):
        state = attrs.evolve(
            state,
            life=Life(number=state.life.number + 1, began=now, last_turn=now),
            earlier=(*state.earlier, attrs.evolve(state.life, ended_by=cause))[-_EARLIER_LIVES_KEPT:],
            topics=(),
        )
    if topic and opens_subject:
        state = attrs.evolve(state, topics=(*state.topics, tuple(sorted(topic)))[-_RECENT_TOPICS_KEPT:])
    return state


def leave(state: SessionState, message: Envelope, now: float) -> SessionState:
    """The session once the turn has ended."""
    life = Life(number=state.life.number, began=state.life.began, last_turn=now, turns=state.life.turns + 1)
    line = state.line if message.line is None else message.line
    return SessionState(
        agent=state.agent, key=state.key, life=life, earlier=state.earlier, topics=state.topics, line=line
    )


def _fresh_start(
    state: SessionState, options: AgentOptions, now: float, topic: frozenset[str], opens_subject: bool
) -> str | None:
    if options.mode == "run":
        return "run"
    if not opens_subject:
        return None
    if options.idle_reset is not None and now - state.life.last_turn > options.idle_reset:
        return "idle"
    recent = frozenset(word for words in state.topics for word in words)
    return "topic" if topic and recent and not related(topic, recent) else None
