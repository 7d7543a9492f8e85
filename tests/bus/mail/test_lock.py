"""The lock by itself, on a real server. The tests ring the bells."""

import pytest

from agentmesh.bus.mail.bells import Bell
from agentmesh.bus.mail.handling import CutOff, Places, Slot
from agentmesh.bus.mail.lock import LockLost, MailboxLock, Verdict
from agentmesh.bus.mail.mailboxes import Cursor, Owner, agent_mailbox
from agentmesh.routing.fresh_starts import Life, SessionState
from agentmesh.tasks import background

pytestmark = pytest.mark.anyio

MAILBOX = agent_mailbox("alpha", "session")
SESSION = SessionState(agent="alpha", key="session", life=Life(began=1, last_turn=1))


@pytest.fixture
async def bells(bus):
    """Of three stored messages."""
    texts = (b"one", b"two", b"three")
    for text in texts:
        await bus.mailboxes.post_bytes(MAILBOX, text, id=text.decode())
    return [Bell(MAILBOX, seq, 1, bus.layout.live("bell"), text) for seq, text in enumerate(texts, 1)]


def lock_of(bus, reader="here", known=None):
    return MailboxLock(bus.wire, bus.mailboxes, MAILBOX, reader, 3600, known)


def slot(free=1):
    return Slot(Places(free))


def claim(lock):
    return lock.claim(slot(), missed_no_bell=False)


def age(lock, seconds):
    lock._confirmed -= seconds


async def test_one_write_takes_the_lock_and_one_lets_it_go(bus, bells):
    lock, place = lock_of(bus), slot()
    assert await lock.take(bells[0], place) is Verdict.TAKEN
    assert await bus.mailboxes.cursors.get(MAILBOX) == Cursor(want=1, bell=1, holder=lock.token, attempts=1)
    claimed = await lock.claim(place, missed_no_bell=True)
    assert (claimed.data, claimed.attempt, claimed.maybe_stopped, place.held) == (b"one", 1, False, True)
    claimed.session = SESSION
    assert await lock.advance(slot(0)) == bells[0]
    assert await bus.mailboxes.cursors.read(MAILBOX) == (Cursor(done=1, want=1, session=SESSION), 2)


async def test_order_comes_from_the_cursor_and_not_from_the_bells(bus, bells):
    lock, served = lock_of(bus), []
    await lock.take(bells[2], slot())
    assert await lock_of(bus, "there").take(bells[1], slot()) is Verdict.EARLY
    for _ in bells:
        served.append(((await claim(lock)).data, await lock.advance(slot(0))))
    assert served == [(b"one", None), (b"two", None), (b"three", bells[2])]
    assert await lock_of(bus, "there").take(bells[1], slot()) is Verdict.SPENT


async def test_a_later_bell_elsewhere_adds_to_what_the_holder_owes(bus, bells):
    lock = lock_of(bus)
    await lock.take(bells[0], slot())
    assert await lock_of(bus, "there").take(bells[1], slot()) is Verdict.SPENT
    await claim(lock)
    assert (await lock.advance(slot(0)), lock.cursor.want) == (None, 3)


@pytest.mark.parametrize(("free", "is_stopping", "attempts"), [(1, False, 1), (0, False, 0), (1, True, 0)])
async def test_one_write_ends_a_turn_and_begins_the_next_if_it_may(bus, bells, free, is_stopping, attempts):
    lock, place = lock_of(bus), slot(free)
    await lock.take(bells[1], slot())
    await claim(lock)
    if is_stopping:
        lock.wind_down()
    assert await lock.advance(place) is None
    cursor, revision = await bus.mailboxes.cursors.read(MAILBOX)
    assert (cursor.done, cursor.attempts, place.held, revision) == (1, attempts, bool(attempts), 2)


async def test_a_wrong_guess_at_the_cursor_reruns_nothing(bus, bells):
    await bus.mailboxes.cursors.put(MAILBOX, Cursor(done=2, want=2))
    place = slot()
    assert await lock_of(bus, known=(Cursor(done=1, want=1), 7)).take(bells[1], place) is Verdict.SPENT
    assert not place.held


async def test_a_holder_that_answers_keeps_its_lock(bus, bells):
    lock = lock_of(bus)
    await lock.take(bells[0], slot())

    def speak_up(question):
        bus.tasks.start_soon(bus.wire.publish, question.reply, lock.token.encode())

    async with bus.wire.subscription(bus.mailboxes.reader_subject("here"), speak_up):
        assert await lock_of(bus, "there").take(bells[0], slot()) is Verdict.IN_USE
    assert (await bus.mailboxes.cursors.get(MAILBOX)).holder == lock.token


async def test_a_silent_holder_loses_its_lock_and_can_write_no_more(bus, bells):
    first, second, place = lock_of(bus), lock_of(bus, "there"), slot()
    await first.take(bells[0], slot())
    await claim(first)
    assert (await second.take(bells[0], place), place.held) == (Verdict.TAKEN_OVER, False)
    await second.begin_attempt(place)
    with pytest.raises(LockLost):
        await first.advance(slot(0))
    assert ((claimed := await claim(second)).data, claimed.attempt) == (b"one", 2)


@pytest.mark.parametrize("taken_over", [False, True])
async def test_a_heartbeat_cuts_off_the_turn_only_of_a_lock_that_is_lost(bus, bells, taken_over):
    lock = lock_of(bus)
    await lock.take(bells[0], slot())
    claimed = await claim(lock)
    if taken_over:
        await lock_of(bus, "there").take(bells[0], slot())
    age(lock, 1800)
    async with bus.wire.subscription(
        bells[0].reply, lambda beat: bus.tasks.start_soon(bus.wire.publish, beat.reply)
    ):
        await lock.beat(shared=True)
    assert claimed.scope.cancel_called == taken_over


@pytest.mark.parametrize("shared", [False, True])
async def test_a_term_without_an_answer_cuts_off_a_turn_only_where_a_replica_may_run_it(bus, bells, shared):
    lock = lock_of(bus)
    await lock.take(bells[0], slot())
    claimed = await claim(lock)
    age(lock, 3601)
    await lock.beat(shared=shared)
    assert claimed.scope.cancel_called == shared


@pytest.mark.parametrize(("attempted", "attempt"), [(False, 1), (True, 2)])
async def test_only_a_real_attempt_counts_after_a_release(bus, bells, attempted, attempt):
    first, second = lock_of(bus), lock_of(bus, "there")
    await first.take(bells[0], slot())
    assert await first.release(attempted=attempted) == bells[0]
    assert await second.take(bells[0], slot()) is Verdict.TAKEN
    assert (await claim(second)).attempt == attempt


async def test_waiting_for_a_slot_is_no_attempt_and_ends_with_winding_down(bus, bells):
    lock, place = lock_of(bus), slot(free=0)
    await lock.take(bells[0], place)

    async def wind_down():
        lock.wind_down()

    async with background() as tasks:
        tasks.start_soon(wind_down)
        with pytest.raises(CutOff):
            await lock.begin_attempt(place)
    assert (await bus.mailboxes.cursors.get(MAILBOX)).attempts == 0


async def test_a_reset_outlasts_a_message_that_ran_no_turn(bus, bells):
    await bus.mailboxes.cursors.put(MAILBOX, Cursor(resets=(0,)))
    lock, resets = lock_of(bus), []
    await lock.take(bells[2], slot())
    for session in (None, SESSION, SESSION):
        claimed = await claim(lock)
        resets.append(claimed.reset)
        claimed.session = session
        await lock.advance(slot(0))
    assert resets == [True, True, False]


async def test_a_bell_that_is_no_longer_stored_holds_nobody_up(bus, bells):
    await lock_of(bus).take(bells[0], slot())
    await bus.mailboxes.trim(Owner("agent", "alpha"), 1)
    lock = lock_of(bus, "there")
    assert await lock.take(bells[1], slot()) is Verdict.TAKEN_OVER
    assert (await claim(lock)).data == b"two"
