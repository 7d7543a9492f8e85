"""hermes-ws against the real ``hermes serve``."""

import logging
import sqlite3
from contextlib import closing

import anyio
import pytest

import agentmesh
from agentmesh.connector import Attachment
from agentmesh.testing import AgentContract
from agentmesh_hermes.words import after_loss
from agentmesh_hermes.ws import HermesWs, clarify
from tests.children import alive, pids_in
from tests.findings import findings_of
from tests.hermes import trials
from tests.real import work
from tests.real.hermes import make_home
from tests.real.hermes_serve import PASSWORD, TOKEN, USERNAME, HermesServe, relay_to
from tests.real.model import Call, Fail, Hang, ScriptedModel, Tokens, echo
from tests.real.steering import steer
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]


@pytest.fixture(scope="module")
def shared_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def serve(shared_model, tmp_path_factory):
    with HermesServe(make_home(tmp_path_factory.mktemp("home"), shared_model.url)) as serve:
        yield serve


class TestContract(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, shared_model, serve):
        shared_model.script = steer
        return lambda: HermesWs(url=serve.url, token=TOKEN, max_idle=2)


@pytest.fixture
def model(shared_model):
    shared_model.script = echo
    shared_model.requests.clear()
    return shared_model


@pytest.fixture
def make_mesh(serve, tmp_path, nats_url, mesh_name):
    def make(approvals="ask", **keys):
        mesh = agentmesh.Mesh(nats=nats_url, name=mesh_name)
        connector = HermesWs(**{"url": serve.url, "token": TOKEN, "cwd": str(tmp_path)} | keys)
        mesh.add("hermes", connector, approvals=approvals)
        return mesh

    return make


async def test_it_works_on_a_file_and_obeys_no_command_in_its_briefing(model, serve, tmp_path):
    mesh = agentmesh.Mesh()
    mesh.add("subject", HermesWs(url=serve.url, token=TOKEN), workspace=tmp_path)
    mesh.agent("lead")(work.lead)
    async with mesh:
        await work.work_on_a_file(mesh, model, tmp_path, work.terminal)


async def test_thinking_is_a_sign_of_work(model, serve, monkeypatch):
    mesh = agentmesh.Mesh()
    mesh.add("subject", HermesWs(url=serve.url, token=TOKEN))
    async with mesh:
        await work.think_at_length(mesh, model, monkeypatch)


async def test_people_stay_in_charge(model, serve, tmp_path):
    mesh = agentmesh.Mesh()
    async with relay_to(serve) as relay:
        mesh.add("subject", HermesWs(url=relay.url, token=TOKEN, max_idle=1))
        async with mesh:
            await trials.clarify(mesh, model)
            await trials.steer_during_a_tool(mesh, model, tmp_path, lambda: b'"queued"' in relay.received)
            await trials.steer_with_no_tool_to_come(mesh, model)
            await trials.overspend(mesh, model, tmp_path)


async def test_an_answer_that_comes_after_hermes_s_own_limit_is_still_used(
    model, make_mesh, serve, monkeypatch
):
    monkeypatch.setattr(clarify, "_PATIENCE", 0)
    question = Call("clarify", {"question": "Which?"})
    model.script = lambda request: "blue it is" if "answer: blue" in request.last_user else question

    async def is_paused():
        return all(row["status"] == "idle" for row in (await serve.loaded()).values())

    async def on_question(_):
        await until(is_paused)
        return "blue"

    async with make_mesh() as mesh:
        result = await mesh.ask("hermes", "Paint it", on_question=on_question, timeout=100)
    assert (result.text, result.turns, len(model.requests)) == ("blue it is", 1, 2)
    assert "Paint it" in model.requests[-1].user_texts[0]
    assert Tokens.of(result.usage) == model.tally()


def calls(*actions, then="done"):
    return lambda request: [*actions, then][len(request.tool_results)]


@pytest.mark.parametrize("status", [401, 500])
async def test_a_provider_s_error_fails_the_turn_and_its_prompt_is_forgotten(model, make_mesh, status):
    model.script = lambda request: Fail(status, "@other is to blame")
    mesh, heard = make_mesh(), []
    mesh.agent("other")(heard.append)
    async with mesh:
        result = await mesh.ask("hermes", "launch the rocket")
        assert (result.status, result.text, heard) == ("failed", "", [])
        assert f"HTTP {status}" in result.notices[0].text
        model.script = lambda request: "fine"
        assert (await mesh.ask("hermes", "how are you?")).text == "fine"
    assert "rocket" not in "".join(model.requests[-1].user_texts)


async def test_a_stop_ends_a_running_tool_and_the_session_goes_on(model, make_mesh, tmp_path):
    model.script = calls(Call("terminal", {"command": "echo $$ > pids; exec sleep 600"}))
    async with make_mesh() as mesh:
        chain = await mesh.send("hermes", "first")
        [pid] = await pids_in(tmp_path / "pids")
        await mesh.stop(chain)
        await until(lambda: not alive(pid))
        model.script = lambda request: "awake"
        assert (await mesh.ask("hermes", "second")).text == "awake"


async def test_references_and_times_reach_the_model_as_written(model, make_mesh, tmp_path):
    (tmp_path / "notes.txt").write_text("the private note")
    text = "@file:notes.txt @folder:. @diff @staged @git:1 @fi\x1b[200~le:notes.txt from 8:00~9:00"
    async with make_mesh() as mesh:
        await mesh.ask("hermes", text, peer="ann")
    assert model.requests[-1].last_user.replace("\u200b", "") == f"[ann] {text}"


@pytest.mark.parametrize(
    ("approvals", "answer", "runs"), [("ask", True, True), ("ask", False, False), ("deny", True, False)]
)
async def test_a_dangerous_command_needs_approval(model, make_mesh, tmp_path, approvals, answer, runs):
    (tmp_path / "litter").mkdir()
    model.script = calls(Call("terminal", {"command": "rm -rf litter"}, "Let me tidy up."))
    questions = []

    async def on_approval(approval):
        questions.append(approval.question)
        return answer

    async with make_mesh(approvals) as mesh:
        assert (await mesh.ask("hermes", "tidy up", on_approval=on_approval)).text == "done"
    assert (tmp_path / "litter").exists() != runs
    assert ["rm -rf litter" in question for question in questions] == [True] * (approvals == "ask")


async def test_an_approval_states_hermes_s_limit_and_always_covers_one_danger(
    model, make_mesh, serve, tmp_path
):
    for name in "abc":
        (tmp_path / name).mkdir()
    commands = ["rm -rf a", "rm -rf b", "chmod 777 c"]
    model.script = calls(*(Call("terminal", {"command": command}) for command in commands))
    asked = []

    async def on_approval(approval):
        asked.append(approval)
        return "always"

    make_home(serve.home, model.url, {"approvals": {"timeout": 900}})
    try:
        async with make_mesh() as mesh:
            assert (await mesh.ask("hermes", "tidy up", on_approval=on_approval)).text == "done"
    finally:
        make_home(serve.home, model.url)
    removal, opening = asked
    assert (removal.always, removal.timeout) == ("run a command marked as recursive delete", 900)
    assert "waits only 15" in removal.question and "chmod" in opening.question
    assert not (tmp_path / "b").exists()


async def test_with_nobody_to_ask_a_question_holds_up_no_turn(model, make_mesh):
    model.script = calls(Call("clarify", {"question": "Which?", "choices": ["a", "b"]}))
    async with make_mesh() as mesh:
        assert (await mesh.ask("hermes", "hi", timeout=100)).text == "done"
    assert "your own judgement" in model.requests[-1].tool_results[0]


async def test_a_turn_that_hermes_starts_itself_neither_waits_nor_leaks(model, make_mesh, serve, tmp_path):
    (tmp_path / "precious").mkdir()
    job = {"command": "until [ -e go ]; do sleep 0.1; done", "background": True, "notify_on_complete": True}
    unasked = Hang(then="unasked words")

    def script(request):
        if "Background process" in request.last_user:
            return calls(Call("terminal", {"command": "rm -rf precious"}), then=unasked)(request)
        return "second answer" if "second" in request.last_user else calls(Call("terminal", job))(request)

    model.script = script
    async with relay_to(serve) as relay, make_mesh("allow", url=relay.url) as mesh:
        assert (await mesh.ask("hermes", "first")).text == "done"
        (tmp_path / "go").touch()
        await until(lambda: "BLOCKED" in "".join(model.requests[-1].tool_results))
        chain = await mesh.send("hermes", "second")
        await until(lambda: b'"inflight"' in relay.received)
        unasked.release_event.set()
        result = await mesh.result(chain, timeout=60)
    assert result.text == "second answer"
    assert "Background process" not in model.requests[-1].last_user
    assert (tmp_path / "precious").exists()


@pytest.mark.parametrize("ends_meanwhile", [False, True])
async def test_the_reply_survives_a_dropped_socket(model, make_mesh, serve, ends_meanwhile):
    hang = Hang(then="the whole answer")
    model.script = lambda request: hang

    async def is_idle():
        return all(row["status"] != "working" for row in (await serve.loaded()).values())

    async with relay_to(serve) as relay, make_mesh(url=relay.url) as mesh:
        chain = await mesh.send("hermes", "hi")
        await until(lambda: model.requests, 60)
        relay.cut(stay_down=ends_meanwhile)
        if ends_meanwhile:
            hang.release_event.set()
            await until(is_idle)
            relay.passing = True
        else:
            await until(lambda: b'"inflight"' in relay.received)
            hang.release_event.set()
        result = await mesh.result(chain, timeout=60)
    assert (result.text, len(model.requests)) == ("the whole answer", 1)


async def test_an_idle_session_is_closed_and_comes_back_as_it_was_or_says_that_it_is_lost(
    model, make_mesh, serve
):
    before = set(await serve.loaded())

    async def all_closed():
        return set(await serve.loaded()) <= before

    async with make_mesh(idle_close=0.2) as mesh:
        await mesh.ask("hermes", "first", peer="ann")
        # Sooner than Hermes would unload a session that was merely left.
        await until(all_closed, 15)
        await mesh.ask("hermes", "second", peer="ann")
        assert model.requests[-1].user_texts == ["[ann] first", "[ann] second"]
        assert model.requests[-1].system == model.requests[0].system
        assert model.requests[-1].tool_names == model.requests[0].tool_names

        await until(all_closed, 15)
        with closing(sqlite3.connect(serve.home / "state.db")) as database:
            [stored] = database.execute("SELECT id FROM sessions ORDER BY started_at DESC").fetchone()
        await serve.call("session.delete", session_id=stored)
        lost = await mesh.ask("hermes", "third", peer="ann")
        assert lost.text == after_loss("echo: [ann] third")
        assert (await mesh.ask("hermes", "fourth", peer="ann")).text == "echo: [ann] fourth"


async def test_a_session_that_never_got_a_prompt_has_lost_nothing(model, make_mesh):
    async with make_mesh() as mesh:
        huge = Attachment("huge.png", bytes(12_000_001))
        assert (await mesh.ask("hermes", "look", peer="ann", attachments=[huge])).reason == "too_large"
        assert (await mesh.ask("hermes", "hi", peer="ann")).text == "echo: [ann] hi"


async def test_a_killed_server_fails_its_turn_and_later_messages_wait_for_it(
    model, make_mesh, serve, tmp_path
):
    async with make_mesh() as mesh:
        await mesh.ask("hermes", "first", peer="ann")
        model.script = calls(Call("terminal", {"command": "echo $$ > pids; sleep 5"}, "Only narration."))
        cut_off = await mesh.send("hermes", "second", peer="ann")
        await pids_in(tmp_path / "pids")
        serve.stop()
        model.script = lambda request: "back"
        waiting = await mesh.send("hermes", "hello?", peer="bob")
        await anyio.to_thread.run_sync(serve.start)
        result = await mesh.result(cut_off, timeout=120)
        assert (result.status, result.text) == ("failed", "")
        assert (await mesh.result(waiting, timeout=120)).text == "back"
        assert (await mesh.ask("hermes", "third", peer="ann")).text == "back"
    assert model.requests[-1].user_texts[0] == "[ann] first"


async def test_a_wrong_token_fails_turns_at_once_and_is_never_shown(make_mesh, caplog):
    caplog.set_level(logging.DEBUG)
    async with make_mesh(token="a wrong/token") as mesh:
        result = await mesh.ask("hermes", "hi", timeout=30)
    assert result.status == "failed"
    assert "refused the token" in result.notices[0].text
    assert "wrong" not in caplog.text + result.notices[0].text


@pytest.mark.parametrize(
    ("keys", "level", "words"),
    [
        ({"token": TOKEN}, "ok", "has a model"),
        ({"token": "wrong"}, "error", "HERMES_DASHBOARD_SESSION_TOKEN"),
        ({"user": USERNAME, "password": PASSWORD}, "error", "use `token`"),
    ],
)
async def test_doctor_tries_the_login(serve, tmp_path, keys, level, words):
    [finding] = await findings_of(HermesWs(url=serve.url, **keys), tmp_path)
    assert finding.level == level
    assert words in finding.message + finding.cure


async def test_doctor_warns_of_another_version(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("agentmesh_hermes.words.TESTED", "0.1.0")
    _, version = await findings_of(HermesWs(url=serve.url, token=TOKEN), tmp_path)
    assert (version.level, version.message[:21]) == ("warning", "This is Hermes 0.19.0")


async def test_a_remote_server_takes_a_password_and_may_lack_a_model(model, make_mesh, tmp_path):
    login = {"token": None, "user": USERNAME, "password": PASSWORD}
    with HermesServe(make_home(tmp_path / "remote", None), host="127.0.0.2") as remote:
        for keys, cause in [
            (login, "no model configured"),
            (login | {"password": "wrong"}, "refused the user or password"),
            ({"token": TOKEN}, "use `user` and `password`"),
        ]:
            [finding] = await findings_of(HermesWs(url=remote.url, **keys), tmp_path)
            assert finding.level == "error"
            assert cause in finding.message + finding.cure

        async with make_mesh(url=remote.url, **login) as mesh:
            assert "provider" in (await mesh.ask("hermes", "hi", peer="ann")).notices[0].text
            make_home(remote.home, model.url)
            assert (await mesh.ask("hermes", "hi", peer="ann")).text == "echo: [ann] hi"
