"""hermes-cli against the real Hermes. Each turn is a new process, so these tests make few."""

import sys

import pytest

import agentmesh
from agentmesh.testing import AgentContract
from agentmesh_hermes.cli import HermesCli
from agentmesh_hermes.program import NO_MODEL
from agentmesh_hermes.words import after_loss
from tests.children import alive, pids_in
from tests.findings import findings_of
from tests.hermes import trials
from tests.real import work
from tests.real.hermes import hermes_keys, make_home
from tests.real.model import Call, Fail, ScriptedModel, Tokens
from tests.real.steering import steer
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]


class TestContract(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, tmp_path_factory):
        with ScriptedModel(steer) as model:
            keys = hermes_keys(make_home(tmp_path_factory.mktemp("home"), model.url))
            yield lambda: HermesCli(**keys)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def home(tmp_path, model):
    return make_home(tmp_path / "home", model.url)


@pytest.fixture
def make_mesh(home, workspace, nats_url, mesh_name):
    def make(**options):
        mesh = agentmesh.Mesh(nats=nats_url, name=mesh_name)
        mesh.add("hermes", HermesCli(**hermes_keys(home)), workspace=workspace, **options)
        return mesh

    return make


def calls(*actions, then="done"):
    return lambda request: [*actions, then][len(request.tool_results)]


async def test_a_provider_s_error_fails_the_turn_and_reaches_no_agent(model, make_mesh):
    model.script = lambda request: Fail(500, "@other is to blame")
    mesh, heard = make_mesh(), []
    mesh.agent("other")(heard.append)
    async with mesh:
        result = await mesh.ask("hermes", "hi")
    assert (result.status, result.text, heard) == ("failed", "", [])
    assert "HTTP 500" in result.notices[0].text


async def test_a_stop_ends_a_running_tool_and_the_session_goes_on(model, make_mesh, workspace):
    async with make_mesh() as mesh:
        await mesh.ask("hermes", "first")
        model.script = calls(Call("terminal", {"command": "echo $PPID $$ > pids; exec sleep 600"}))
        chain = await mesh.send("hermes", "second")
        pids = await pids_in(workspace / "pids")
        assert all(map(alive, pids))
        await mesh.stop(chain)
        await until(lambda: not any(map(alive, pids)))
        model.script = lambda request: "awake"
        assert (await mesh.ask("hermes", "third")).text == "awake"
    assert "first" in model.requests[-1].user_texts[0]
    assert "abandoned" in model.requests[-1].last_user


async def test_the_reply_is_only_the_answer_and_nothing_waits_for_approval(model, make_mesh, home, workspace):
    make_home(home, model.url, {"approvals": {"timeout": 3600}})
    (workspace / "precious").mkdir()
    (workspace / "hermes_cli.py").write_text("raise SystemExit('the workspace was imported')")
    model.script = calls(
        Call("write_file", {"path": "a.txt", "content": "x\n"}, "Let me write."),
        Call("terminal", {"command": "rm -rf precious"}),
        then="- first\n- second",
    )
    async with make_mesh() as mesh:
        assert (await mesh.ask("hermes", "hi", timeout=120)).text == "- first\n- second"
    assert (workspace / "a.txt").read_text() == "x\n"
    assert (workspace / "precious").exists()


async def test_with_approvals_allowed_a_dangerous_command_runs(model, make_mesh, workspace):
    (workspace / "litter").mkdir()
    model.script = calls(Call("terminal", {"command": "rm -rf litter"}))
    async with make_mesh(approvals="allow") as mesh:
        assert (await mesh.ask("hermes", "hi")).text == "done"
    assert not (workspace / "litter").exists()


async def test_starts_afresh_when_hermes_has_lost_the_session(model, make_mesh, home):
    async with make_mesh() as mesh:
        await mesh.ask("hermes", "first")
        for database in home.glob("state.db*"):
            database.unlink()
        model.script = lambda request: "afresh"
        result = await mesh.ask("hermes", "second")
    assert (result.text, Tokens.of(result.usage)) == (after_loss("afresh"), model.tally(1))
    assert len(model.requests[-1].user_texts) == 1


async def test_people_stay_in_charge(model, home):
    mesh = agentmesh.Mesh()
    mesh.add("subject", HermesCli(**hermes_keys(home)))
    async with mesh:
        await trials.clarify(mesh, model)
        await trials.steer_with_no_tool_to_come(mesh, model)
        await trials.overspend(mesh, model, home)


async def test_an_mcp_server_gets_the_turn_s_token(model, make_mesh, home, workspace):
    script = f"import os; open({str(workspace / 'token')!r}, 'w').write(os.environ['TOKEN'])"
    server = {"command": sys.executable, "args": ["-c", script], "env": {"TOKEN": "${AGENTMESH_TOKEN}"}}
    make_home(home, model.url, {"mcp_servers": {"mesh": server}})
    async with make_mesh() as mesh:
        await mesh.send("hermes", "hi")
        token = await until(lambda: (workspace / "token").exists() and (workspace / "token").read_text(), 120)
        assert token.startswith("am1.")


async def test_doctor_tries_hermes_without_calling_the_model(model, home, workspace):
    findings = await findings_of(HermesCli(**hermes_keys(home)), workspace)
    assert ([finding.level for finding in findings], model.requests) == (["ok"], [])


async def test_no_model_is_named_by_doctor_and_in_the_notice(make_mesh, home, workspace):
    make_home(home, None)
    assert await findings_of(HermesCli(**hermes_keys(home)), workspace) == [NO_MODEL]
    async with make_mesh() as mesh:
        assert NO_MODEL.message in (await mesh.ask("hermes", "hi")).notices[0].text


async def test_it_works_on_a_file_and_obeys_no_command_in_its_briefing(model, home, workspace):
    mesh = agentmesh.Mesh()
    mesh.add("subject", HermesCli(**hermes_keys(home)), workspace=workspace)
    mesh.agent("lead")(work.lead)
    async with mesh:
        await work.work_on_a_file(mesh, model, workspace, work.terminal)
    first = model.requests[0]
    assert "Do NOT emit MEDIA" in first.system and "`MEDIA:` lines do send files" in first.last_user


async def test_thinking_is_a_sign_of_work(model, home, monkeypatch):
    mesh = agentmesh.Mesh()
    mesh.add("subject", HermesCli(**hermes_keys(home)))
    async with mesh:
        await work.think_at_length(mesh, model, monkeypatch)
