"""Each night Hermes writes a diary entry and hands it to OpenClaw, and the group sees the outcome once."""

import pytest

from tests.hosts.hermes_world import GROUP, PATIENCE, World
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(3 * PATIENCE)]

ENTRY = "@claw Please file this diary entry: it rained all day."
OUTCOME = "The diary is filed as page 7."
SCHEDULE = f"""
[[schedules]]
cron = "*/5 * * * * *"
agent = "hermes"
text = "Write the diary"
to = "family:{GROUP}"
"""


@pytest.fixture(scope="module")
def programs(machine, tmp_path_factory):
    with World(tmp_path_factory.mktemp("nightly")) as world:
        world.hermes = world.add_hermes("hermes", "hermes-acp")
        world.claw = world.add_openclaw("claw", machine)
        yield world


@pytest.fixture
def world(programs):
    entries = [ENTRY]

    def diarist(request):
        if "[result from claw]" in request.last_user:
            return OUTCOME if "page 7" in request.last_user else "It was not filed."
        # The schedule goes on firing, but a night has one entry.
        return entries.pop() if entries and "Write the diary" in request.last_user else "NO_REPLY"

    programs.hermes.model.script = diarist
    programs.claw.script = lambda request: "On page 7." if "it rained" in request.last_user else "File what?"
    programs.claw.requests.clear()
    return programs


async def outcome(world):
    """The result of the chain in which claw takes a turn."""
    started = await until(
        lambda: [e for e in world.events if (e.type, e.recipient) == ("turn_started", "claw")], PATIENCE
    )
    result = await world.mesh.result(started[0].chain, timeout=PATIENCE)
    [seen] = await world.group_saw()
    assert seen.endswith(OUTCOME)
    [filed] = world.claw.requests
    assert "Cronjob" not in filed.last_user
    return result


async def test_by_the_cron_of_hermes(world):
    job = await world.hermes.add_job("Write the diary", f"agentmesh:family:{GROUP}")
    async with world.up():
        with world.hermes.gateway():
            await until(lambda: world.hermes.job(job)["last_run_at"], PATIENCE)
            assert world.hermes.job(job)["last_delivery_error"] is None
            result = await outcome(world)
    assert (result.status, result.turns) == ("completed", 2)


async def test_by_a_schedule(world):
    async with world.up(SCHEDULE):
        result = await outcome(world)
    assert (result.status, result.turns) == ("completed", 3)
