"""Orders of events that a real gateway shows too rarely to test on one."""

from types import SimpleNamespace

import pytest

from agentmesh_openclaw.record import Record
from agentmesh_openclaw.run import Run
from tests.openclaw.harness import Session

pytestmark = pytest.mark.anyio


async def test_a_resumed_run_that_ends_during_a_reading_of_its_history_is_not_sent_again():
    asked = {"role": "user", "idempotencyKey": "run:user"}
    answered = {"role": "assistant", "stopReason": "stop", "content": "resumed"}
    readings = iter([[asked], [asked, answered]])

    async def call(method, params):
        if method != "chat.history":
            return {}
        return {"messages": next(readings), "sessionInfo": {"status": "done"}}

    def request(method, params):
        pytest.fail("The run was sent again.")

    run = Run(SimpleNamespace(open_connection=None), Session().turn("hi"), "session", Record(id="run"))
    assert await run._recover(SimpleNamespace(call=call, request=request)) == "resumed"
