import pytest

from agentmesh.testing.steering import instruction
from tests.openclaw import trials
from tests.openclaw.harness import PATIENCE, REAL, Context, answer, claw, mesh_with
from tests.openclaw.relay import relay_to
from tests.real.model import Hang, Tokens
from tests.real.openclaw import PROTOCOL_3, Gateway
from tests.waiting import until

pytestmark = [pytest.mark.anyio, *REAL]


@pytest.fixture(scope="module")
def old_gateway(shared_model, tmp_path_factory):
    folder, config = (
        tmp_path_factory.mktemp("old"),
        {"agents": {"defaults": {"model": {"primary": "rig/priced"}}}},
    )
    with Gateway(folder, shared_model.url, version=PROTOCOL_3, config=config) as gateway:
        yield gateway


async def test_shakes_hands(old_gateway, tmp_path):
    [finding] = await claw(old_gateway).check(Context(tmp_path))
    assert finding.level == "ok"
    assert finding.message == f"OpenClaw {PROTOCOL_3} answers at {old_gateway.url} (protocol 3)."


async def test_takes_turns_in_one_session(old_gateway, model):
    async with mesh_with(claw(old_gateway)) as mesh:
        assert await answer(mesh, instruction("say", "apple")) == "apple"
        assert await answer(mesh, instruction("recall")) == "recalled apple"


async def test_a_reply_is_recovered_after_the_socket_drops(old_gateway, model):
    hang = Hang(then="late")
    model.script = lambda request: hang
    async with relay_to(old_gateway) as relay, mesh_with(claw(relay)) as mesh:
        chain = await mesh.send("claw", "hi")
        await until(lambda: model.requests, PATIENCE)
        relay.cut()
        await until(lambda: relay.connections == 2)
        hang.release_event.set()
        result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.status, result.text, len(model.requests)) == ("completed", "late", 1)
    assert Tokens.of(result.usage) == model.tally()


async def test_each_kind_of_turn_is_counted_exactly(old_gateway, model):
    await trials.count_each_kind_of_turn(claw(old_gateway), model)


async def test_a_running_turn_takes_a_steer(old_gateway, model):
    await trials.steer_a_running_turn(claw(old_gateway), model)
