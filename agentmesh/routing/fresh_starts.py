"""When a session starts afresh. Each stretch between two fresh starts is a life, with its own key."""

from __future__ import annotations

import attrs

from agentmesh.envelope import Envelope, Kind
from agentmesh.routing.text.topics import related, topic_of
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
    #: By the agent's options at the last turn: the silence that ends this life, or that none does. A record
    #: from before these fields has neither.
    lapses_after: float | None = None
    lasts: bool = False

    def key_of(self, life: Life) -> str:
        return f"{self.key}:new:{life.number}" if life.number else self.key


def enter(
    state: SessionState | None, message: Envelope, options: AgentOptions, now: float, *, reset: bool
) -> SessionState:
    """The session as it is for this message's turn. Its ``line`` is still the one from before."""
    # A result carries on earlier work, so neither a long wait nor other words make it a new subject.
    opens_subject = message.kind is not Kind.RESULT
    topic = topic_of(message.text) if options.topic_reset else frozenset()
    lapses_after = 0.0 if options.mode == "run" else options.idle_reset
    if state is None or not state.key:
        number = state.life.number if state else 0
        # A forgotten session may have a history under its first key, after a silence of `retention` or more.
        if state and not number and (reset or _fresh_start(state, options, now, topic, opens_subject)):
            number = 1
        state = SessionState(
            agent=message.recipient,
            key=message.session,
            life=Life(number=number, began=now, last_turn=now),
            lapses_after=lapses_after,
            lasts=lapses_after is None,
        )
    elif cause := "reset" if reset else _fresh_start(state, options, now, topic, opens_subject):
        state = attrs.evolve(
            state,
            life=Life(number=state.life.number + 1, began=now, last_turn=now),
            earlier=(*state.earlier, attrs.evolve(state.life, ended_by=cause))[-_EARLIER_LIVES_KEPT:],
            topics=(),
        )
    if (state.lapses_after, state.lasts) != (lapses_after, lapses_after is None):
        state = attrs.evolve(state, lapses_after=lapses_after, lasts=lapses_after is None)
    if topic and opens_subject:
        state = attrs.evolve(state, topics=(*state.topics, tuple(sorted(topic)))[-_RECENT_TOPICS_KEPT:])
    return state


def leave(state: SessionState, message: Envelope, now: float) -> SessionState:
    """The session once the turn has ended."""
    life = Life(number=state.life.number, began=state.life.began, last_turn=now, turns=state.life.turns + 1)
    line = state.line if message.line is None else message.line
    return SessionState(
        agent=state.agent,
        key=state.key,
        life=life,
        earlier=state.earlier,
        topics=state.topics,
        line=line,
        lapses_after=state.lapses_after,
        lasts=state.lasts,
    )


def is_outdated(handed_over_in: int | None, state: SessionState, options: AgentOptions) -> bool:
    """Whether a person has reset the session since the life in which it sent the tasks of this result."""
    return (
        handed_over_in is not None
        and options.mode == "session"
        and any(life.ended_by == "reset" and life.number >= handed_over_in for life in state.earlier)
    )


def first_life_if_forgotten(state: SessionState, silence: float, *, reset: bool) -> int | None:
    """The life in which this session must begin if its state is dropped. None if no number can replace it.

    0 means exactly that life. Any other means that one or a later one.
    """
    if state.lapses_after is not None:
        return state.life.number + 1 if silence > state.lapses_after else None
    return 0 if state.lasts and not (state.life.number or state.topics or reset) else None


def stand_in(first_life: int | None) -> SessionState | None:
    """What ``enter`` is given for a session that may have been forgotten. It has no key yet."""
    if first_life is None:
        return None
    return SessionState(agent="", key="", life=Life(number=first_life, began=0, last_turn=0))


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
