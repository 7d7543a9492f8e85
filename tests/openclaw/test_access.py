"""Tokens and pairing on the real gateway."""

import re

import anyio
import pytest

from agentmesh.testing.steering import instruction
from agentmesh_openclaw import endpoint
from agentmesh_openclaw.device import Device
from agentmesh_openclaw.handshake import connect_params
from tests.openclaw.harness import PATIENCE, REAL, Context, Session, claw, mesh_with, problems
from tests.openclaw.relay import relay_to
from tests.real.openclaw import TOKEN
from tests.waiting import until

pytestmark = [pytest.mark.anyio, *REAL]

APPROVE = re.compile(r"openclaw (devices approve [\w-]+)")


async def approve(gateway, text):
    """What the command in this text does, without the many seconds that it takes to start."""
    request = APPROVE.search(text)[1].split()[-1]
    await anyio.to_thread.run_sync(lambda: gateway.rpc("device.pair.approve", requestId=request))


async def test_doctor_finds_nothing_wrong_with_the_right_token(gateway, tmp_path):
    [finding] = await claw(gateway).check(Context(tmp_path))
    assert finding.level == "ok"
    assert finding.message == f"OpenClaw {gateway.version} answers at {gateway.url} (protocol 4)."


@pytest.mark.parametrize(
    ("token", "cause"), [("not-the-token", "refused the token"), (None, "wants a token")]
)
async def test_doctor_finds_a_wrong_token(gateway, tmp_path, token, cause):
    [finding] = await problems(claw(gateway, token=token), tmp_path)
    assert finding.level == "error"
    assert cause in finding.message
    assert "gateway.auth.token" in finding.cure


async def test_a_wrong_token_fails_turns_without_being_tried_for_each(gateway, caplog):
    async with relay_to(gateway) as relay, mesh_with(claw(relay, token="not-the-token")) as mesh:
        results = [await mesh.ask("claw", "hi", timeout=PATIENCE) for _ in range(4)]
    for result in results:
        assert result.status == "failed"
        assert "refused the token" in str(result.notices)
    assert relay.connections < len(results)
    assert "not-the-token" not in caplog.text + str(results)


async def test_the_log_gives_the_approve_command_and_then_it_connects_by_itself(gateway, model, caplog):
    async with relay_to(gateway, forwarded_for="192.0.2.7") as relay, mesh_with(claw(relay)) as mesh:
        chain = await mesh.send("claw", instruction("say", "paired"))
        await until(lambda: APPROVE.search(caplog.text))
        await anyio.to_thread.run_sync(gateway.cli, *APPROVE.search(caplog.text)[1].split())
        result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.status, result.text) == ("completed", "paired")


async def test_a_paired_device_gets_in_by_its_own_token(gateway, model, tmp_path):
    async with relay_to(gateway, forwarded_for="192.0.2.8") as relay:
        [waiting] = await problems(claw(relay), tmp_path)
        assert (waiting.level, waiting.message) == ("error", "The OpenClaw gateway wants this device paired.")
        await approve(gateway, waiting.cure)
        assert await problems(claw(relay), tmp_path) == []
        assert Device(tmp_path).token(relay.url)

        async with (connector := claw(relay, token=None)).running(Context(tmp_path)):
            assert await connector.take_turn(Session().turn(instruction("say", "in"))) == "in"

        [stale] = await problems(claw(relay, token="an-old-token"), tmp_path)
        assert stale.level == "warning"
        assert "refused the token. The device token still works." in stale.message


async def test_a_device_that_was_paired_without_the_scope_for_questions_keeps_working(
    gateway, tmp_path, monkeypatch
):
    async with relay_to(gateway, forwarded_for="192.0.2.9") as relay:
        with monkeypatch.context() as before:
            before.setattr(endpoint, "connect_params", without_questions)
            await approve(gateway, (await problems(claw(relay), tmp_path))[0].cure)
            assert await problems(claw(relay), tmp_path) == []

        for token in (None, TOKEN):
            [finding] = await problems(claw(relay, token=token), tmp_path)
            assert (finding.level, "operator.questions" in finding.message) == ("warning", True)
        await approve(gateway, finding.cure)
        assert await problems(claw(relay), tmp_path) == []


def without_questions(*arguments, **keywords):
    return connect_params(*arguments, **keywords | {"more_scopes": ()})
