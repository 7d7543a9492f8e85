"""A chain through real OpenClaw and real Hermes reports exactly the tokens that their models served."""

from contextlib import ExitStack

import pytest

from agentmesh import Mesh
from agentmesh_hermes import HermesAcp, HermesCli, HermesWs
from agentmesh_openclaw import OpenClaw
from tests.hosts.machine import latest
from tests.real.hermes import hermes_keys
from tests.real.hermes_serve import TOKEN, HermesServe
from tests.real.model import Say, Tokens
from tests.real.work import PATIENCE, terminal

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(900)]


def claw(request):
    text = "Done." if "[result from hermes]" in latest(request) else "@hermes please count"
    # Unlike Hermes's figures, so that neither host can stand in for the other.
    return Say(text, tokens=Tokens(5000 + len(request.messages), 300 + len(text), 700))


def hermes(request):
    return "Counted." if request.tool_results else terminal("true")


@pytest.mark.parametrize("way", [HermesAcp, HermesCli, HermesWs])
async def test_each_turn_of_a_session_reports_its_own_tokens_also_after_a_restart(machine, tmp_path, way):
    models, home = machine.models.values(), machine.home / ".hermes"
    machine.models["claw"].script, machine.models["hermes"].script = claw, hermes

    async def one_chain(mesh):
        begun = [len(model.requests) for model in models]
        result = await mesh.ask("claw", "Go", peer=way.__name__, timeout=PATIENCE)
        served = [model.tally(since) for model, since in zip(models, begun, strict=True)]
        assert (result.text, result.turns) == ("Done.", 3)
        assert all(tokens.cached_tokens for tokens in served)
        assert Tokens.of(result.usage) == Tokens(*map(sum, zip(*served, strict=True)))
        # The scripted model has no price, which Hermes stores as 0.
        assert (result.usage.cost, result.usage.unknown_turns) == (None, 3)

    with ExitStack() as stack:
        keys = hermes_keys(home)
        if way is HermesWs:
            keys = {"url": stack.enter_context(HermesServe(home)).url, "token": TOKEN}
        # Each turn of hermes-cli is a restart. For the others, a new mesh loads the session anew.
        for chains in (2,) if way is HermesCli else (2, 1):
            mesh = Mesh(state_dir=tmp_path)
            mesh.add("claw", OpenClaw(url=machine.gateway.url, token=machine.gateway.token))
            mesh.add("hermes", way(**keys))
            async with mesh:
                for _ in range(chains):
                    await one_chain(mesh)
    assert len(machine.models["hermes"].requests[-1].user_texts) == (2 if way is HermesCli else 3)
