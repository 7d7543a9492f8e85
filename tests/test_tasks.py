import pytest

from agentmesh import BusError
from agentmesh.tasks import background

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("second", "raised"), [(BusError, BusError), (KeyError, ExceptionGroup)])
async def test_an_outage_that_fails_two_tasks_is_one_error_and_hides_no_bug(second, raised):
    async def fail(error):
        raise error("down")

    with pytest.raises(raised):
        async with background() as tasks:
            tasks.start_soon(fail, second)
            await fail(BusError)
