import pytest

from agentmesh.bus.mail.handling import Places, Slot

pytestmark = pytest.mark.anyio


def take_all(places):
    slots = []
    while (slot := Slot(places)).try_take():
        slots.append(slot)
    return slots


async def test_places_in_use_count_against_each_new_size():
    places = Places(4)
    running = take_all(places)
    running.pop().close()

    places.resize(1)
    running.pop().close()
    assert take_all(places) == []

    places.resize(3)
    running += take_all(places)
    assert len(running) == 3

    places.resize(2)
    for slot in running:
        slot.close()
    assert len(take_all(places)) == 2
