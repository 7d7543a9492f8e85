"""Conversations that begin in OpenClaw itself, and reach the mesh through the plugin."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.cli.meshes import with_client
from tests.hosts.linked_openclaw import PATIENCE, linked_host, obey, order, recall, session_of
from tests.real.model import Hang
from tests.waiting import until, until_blocking

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    with linked_host(tmp_path_factory.mktemp("linked")) as host:
        yield host


@pytest.fixture
def host(shared_host):
    yield shared_host
    shared_host.claw.script, shared_host.hermes.script = obey, recall


def ask(agent, text, **more):
    return order("agentmesh__ask_agent", agent=agent, text=text, **more)


def send(agent, text):
    return order("agentmesh__send_to_agent", agent=agent, text=text)


def message(target, text):
    return order("message", action="send", channel="agentmesh", target=target, message=text)


def test_openclaws_own_a2a_client_and_server_talk_with_the_mesh(host):
    said = host.say("ada", order("message", action="send", channel="a2a", target="a2a:mesh", message="ping"))
    # Its client keeps only the task's id, which its model is told.
    (task,) = set(re.findall(r"\b[0-9a-f]{32}\b", said))
    call = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": task}}

    def artifacts():
        headers = {"Authorization": "Bearer outbound-secret"}
        return httpx.post(host.a2a_url, json=call, headers=headers).json()["result"].get("artifacts")

    assert until_blocking(artifacts)[0]["parts"] == [{"text": f"<ping in {task} for openclaw>"}]
    result = host.ask_mesh("claw-by-a2a", "pong")
    assert result.text.startswith("heard: ") and "pong" in result.text, result


def test_a_second_question_reaches_the_same_hermes_session(host):
    assert "recalled #first only" in host.say("ann", ask("hermes", "#first"))
    assert "recalled #first #second only" in host.say("ann", ask("hermes", "#second"))


def test_the_hosts_users_get_separate_sessions_during_someone_elses_mesh_turn(host):
    release = threading.Event()
    host.claw.script = lambda request: Hang(release) if "linger" in request.last_user else obey(request)
    with ThreadPoolExecutor() as pool:
        lingering = pool.submit(host.ask_mesh, "claw", "linger")
        try:
            until_blocking(lambda: any("linger" in r.last_user for r in host.claw.requests), PATIENCE)
            assert "recalled #bob only" in host.say("bob", ask("hermes", "#bob"))
            assert "recalled #dee only" in host.say("dee", ask("hermes", "#dee"))
            assert "recalled #bob #again only" in host.say("bob", ask("hermes", "#again"))
            assert not lingering.done()
        finally:
            release.set()
        assert (lingering.result().status, lingering.result().turns) == ("completed", 1)


def test_thirty_questions_in_a_row_all_get_answers(host):
    for number in range(30):
        assert f"#q{number} only" in host.say("eve", ask("hermes", f"#q{number}"))


def test_the_model_cannot_choose_the_session(host):
    reply = host.say("fay", ask("witness", "whose", session=session_of("ann"), sessionKey=session_of("ann")))
    assert f"for {session_of('fay')}>" in reply


def test_a_refusal_is_text_for_the_model(host):
    assert "Did you mean 'hermes'?" in host.say("fay", ask("hermez", "hello"))


def test_a_late_result_returns_to_the_session_that_asked_and_to_its_chat(host):
    release = threading.Event()
    host.hermes.script = lambda request: Hang(release, then=recall(request))
    for user in ("gus", "hal"):
        text = f"I am {user}. {send('hermes', f'#{user}')}"
        assert "Sent." in host.say(user, text, channel="paper", to=user, deliver=True)
    release.set()
    for user in ("gus", "hal"):
        assert re.findall(r"I am (\w+)\.", " ".join(host.late_turn(f"#{user}").user_texts)) == [user]
        line = {"to": user, "text": f"heard: recalled #{user} only"}
        until_blocking(lambda line=line: line in host.sent_on_paper, PATIENCE)


def test_a_failure_returns_as_a_notice(host):
    host.say("ida", f"I am ida. {send('broken', 'try')}")
    turn = host.late_turn("A notice")
    assert "broken" in turn.last_user
    assert "I am ida." in turn.user_texts[0]


@pytest.mark.parametrize("call", [ask, send, message])
def test_a_call_from_a_mesh_turn_stays_in_its_chain(host, call):
    result = host.ask_mesh("claw", call("witness", "inside"))
    assert result.status == "completed"
    answer = f"<inside in {result.chain} for cy>"
    assert any(line.sender == "witness" and line.text == answer for line in result.transcript), result


def test_the_message_tool_reaches_an_agent_and_takes_its_answer_back(host):
    host.say("jon", f"I am jon. {message('witness', 'by-message')}")
    assert "I am jon." in host.late_turn("<by-message").user_texts[0]


def test_the_message_tool_reaches_only_allowed_chats(host):
    assert "may not post" in host.say("kim", message("api:bob", "psst"))
    with host.chat("ann") as chat:
        host.say("kim", message("api:ann", "lunch is ready"))
        frame = json.loads(chat.recv(PATIENCE))
    assert (frame["from"], frame["text"]) == ("claw", "lunch is ready")


def test_a_cron_job_reaches_a_chat(host):
    host.claw.script = lambda request: "Dear diary" if "the diary" in request.last_user else obey(request)
    with host.chat("ann") as chat:
        host.run_job("Write the diary", to="api:ann")
        frame = json.loads(chat.recv(PATIENCE))
    assert (frame["from"], frame["text"]) == ("claw", "Dear diary")


def test_a_cron_job_reaches_an_agent_whose_answer_does_not_bounce(host):
    host.claw.script = lambda request: "job-report" if "the report" in request.last_user else obey(request)
    host.run_job("Write the report", to="witness")
    host.late_turn("<job-report")
    host.run_job("Write the report again", to="witness")
    until_blocking(lambda: sum("<job-report" in r.last_user for r in host.claw.requests) >= 2, PATIENCE)
    assert [line for line in host.witnessed if "job-report" in line] == ["job-report"] * 2


def test_a_session_whose_chat_is_the_mesh_does_not_send_the_answer_back(host):
    host.claw.script = lambda request: "waiting" if request.tool_results else obey(request)
    host.say("lee", send("witness", "no-echo"), channel="agentmesh", to="witness", deliver=True)
    host.late_turn("<no-echo")
    # A session's turns run in order, so the answer's turn has been delivered before this one is.
    host.say("lee", "the end", channel="agentmesh", to="witness", deliver=True)
    until_blocking(lambda: any("the end" in line for line in host.witnessed), PATIENCE)
    assert [line for line in host.witnessed if "no-echo" in line] == ["no-echo"]


def test_the_host_lists_the_skill_and_its_command_runs_as_the_agent(host):
    skills = {skill["name"]: skill for skill in host.rpc("skills.status")["skills"]}
    assert skills["agentmesh"]["eligible"]
    text = (host.gateway.folder / "skills" / "agentmesh" / "SKILL.md").read_text()
    command = re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1].replace(
        "the user's message", "hermes: #shell"
    )
    reply = host.say("max", order("exec", command=command, yieldMs=120_000))
    assert "recalled #shell only" in reply
    assert "<name>agentmesh</name>" in host.claw.requests[-1].system


def test_the_plugin_comes_back_after_the_mesh_restarts(host):
    host.stop_mesh()
    try:
        assert "can't be reached" in host.say("ned", ask("witness", "anyone?"))
    finally:
        host.start_mesh()
    host.say("ned", f"I am ned. {send('witness', 'after-restart')}")
    assert any("I am ned." in text for text in host.late_turn("<after-restart").user_texts)


def test_a_question_to_the_person_outlives_a_kill_of_the_node(host):
    text = order("agentmesh__ask_user", question="Which colour?", options=["red", "blue"])
    chain = with_client(host.rig, lambda client: client.send("claw", text, peer="ora", questions=True))

    async def asked(client):
        return await until(lambda: client.questions(chain), PATIENCE)

    [question] = with_client(host.rig, asked)
    assert (question.text, question.options) == ("Which colour?", ("red", "blue"))
    host.up.stop(signal.SIGKILL)
    host.stop_mesh()
    try:
        until_blocking(lambda: "end your turn" in str(host.claw.requests[-1].tool_results), PATIENCE)
    finally:
        host.start_mesh()
    assert with_client(host.rig, lambda client: client.answer(chain, "2"))
    result = with_client(host.rig, lambda client: client.result(chain, timeout=PATIENCE))
    assert result.status == "completed" and "blue" in result.text and "end your turn" not in result.text


def test_the_hosts_own_chats_are_not_offered_the_meshs_ask_user(host):
    assert "Unknown tool" in host.say("pia", order("agentmesh__ask_user", question="Which colour?"))


def test_late_answers_survive_a_stop_of_the_gateway(host):
    """One waits behind a turn, one comes while the gateway winds down, and one while it is away."""
    releases = {user: threading.Event() for user in ("queued", "draining", "away")}
    spool = host.gateway.folder / "agentmesh-answers"
    host.hermes.script = lambda request: Hang(releases[recall(request).split()[1][1:]], then=recall(request))
    for user in releases:
        assert "Sent." in host.say(user, send("hermes", f"#{user}"))
    until_blocking(lambda: not any(spool.glob("*.json")), PATIENCE)

    host.claw.script = lambda request: Hang() if "dawdle" in request.last_user else obey(request)
    with ThreadPoolExecutor() as pool:
        pool.submit(host.say, "queued", "dawdle")
        try:
            until_blocking(lambda: "dawdle" in host.claw.requests[-1].last_user, PATIENCE)
            releases["queued"].set()
            until_blocking(lambda: any(spool.glob("*.json")), PATIENCE)
            host.gateway.process.terminate()
            until_blocking(lambda: "SIGTERM" in host.gateway.output, PATIENCE)
            releases["draining"].set()
            until_blocking(
                lambda: any(r.served and "#draining" in r.last_user for r in host.hermes.requests), PATIENCE
            )
            until_blocking(lambda: len(host.rig.json("status")["nodes"][0]["turns"]) <= 1, PATIENCE)
        finally:
            host.gateway.kill()
    releases["away"].set()
    host.claw.script = obey
    host.gateway.start()

    for user in releases:
        host.late_turn(f"#{user}")
    until_blocking(lambda: not any(spool.glob("*.json")), PATIENCE)
    for user in releases:
        host.say(user, "the end")
        assert " ".join(host.claw.requests[-1].user_texts).count(f"recalled #{user} only") == 1
