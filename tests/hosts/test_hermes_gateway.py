"""Conversations and jobs that begin in Hermes's own gateway reach the mesh through the plugin."""

import re
import threading
from contextlib import ExitStack

import anyio
import pytest

from tests.hosts.hermes_world import GROUP, PATIENCE, World, someone, tool
from tests.real.model import Call, Fail, Hang
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(3 * PATIENCE)]


def obey(request):
    """Follows the orders in a message, such as ``ask_agent claw: hello``, and repeats anything else."""
    if request.tool_results:
        return f"I was told: {request.tool_results[-1]}"
    if "[result from" in request.last_user:
        return f"News: {request.last_user}"
    if order := re.search(r"(ask_agent|send_to_agent) (\w+): (.*)", request.last_user):
        # A model that names a session of its own choosing must gain nothing.
        return tool(request, order[1], agent=order[2], text=order[3], session="mine", session_id="mine")
    return "Nothing to do."


@pytest.fixture(scope="module")
def programs(machine, tmp_path_factory):
    with World(tmp_path_factory.mktemp("gateway")) as world:
        world.hermes = world.add_hermes("hermes", "hermes-acp")
        world.gateway = world.enter_context(ExitStack())
        world.gateway.enter_context(world.hermes.gateway())
        world.claw = world.add_openclaw("claw", machine)
        yield world


@pytest.fixture
def hermes(programs):
    programs.hermes.model.script = obey
    return programs.hermes


@pytest.fixture
async def world(programs):
    """A new mesh process for each test, so the plugin has to connect again each time."""
    async with programs.up(only=["hosts", "family", "claw"]) as world:
        yield world


async def test_a_conversation_asks_openclaw_and_a_second_question_reaches_the_same_session(world, hermes):
    world.claw.script = lambda request: "So far: " + " ".join(re.findall(r"Q\d", str(request.user_texts)))
    ann, bob = someone(), someone()
    assert await hermes.say(ann, "ask_agent claw: Q1") == "I was told: So far: Q1"
    assert await hermes.say(bob, "ask_agent claw: Q2") == "I was told: So far: Q2"
    assert await hermes.say(ann, "ask_agent claw: Q3") == "I was told: So far: Q1 Q3"


async def test_thirty_questions_in_a_row_all_get_answers(world, hermes):
    world.claw.script = lambda request: "Answer " + re.search(r"Question (\d+)", request.last_user)[1]
    ann = someone()
    for number in range(30):
        assert await hermes.say(ann, f"ask_agent claw: Question {number}") == f"I was told: Answer {number}"


async def test_a_conversation_sends_a_file_of_the_workspace_and_no_other(programs, hermes):
    def script(request):
        if request.tool_results:
            return request.tool_results[-1]
        path = re.search(r"send (\S+)", request.last_user)[1]
        return tool(request, "ask_agent", agent="witness", text="Read", files=[path])

    hermes.model.script = script
    async with programs.up() as world:
        workspace = world.folder / ".agentmesh" / "workspaces" / "hermes"
        await until(workspace.exists, PATIENCE)
        (workspace / "notes.txt").write_text("my notes")
        await hermes.say(someone(), "send notes.txt")
        assert "outside the workspace" in await hermes.say(someone(), f"send {hermes.home / 'config.yaml'}")
    [turn] = world.witnessed
    assert [(file.name, file.data) for file in turn.attachments] == [("notes.txt", b"my notes")]


async def test_two_users_during_someone_elses_mesh_turn_get_sessions_of_their_own(programs, hermes):
    release = threading.Event()
    hermes.model.script = lambda request: Hang(release) if "Hold on" in request.last_user else obey(request)
    ann, bob, carol = someone(), someone(), someone()
    async with programs.up() as world:
        chain = await world.mesh.send("hermes", "Hold on", peer=carol)
        await until(lambda: any("Hold on" in r.last_user for r in hermes.model.requests), PATIENCE)
        for user in (ann, bob, ann):
            assert f":{user}>>" in await hermes.say(user, "ask_agent witness: who am I?")
        release.set()
        assert (await world.mesh.result(chain, timeout=PATIENCE)).turns == 1
    first, second, third = (turn.session_key for turn in world.witnessed)
    assert first == third != second
    assert not any(carol in turn.session_key or turn.chain == chain for turn in world.witnessed)


async def test_late_results_return_to_their_own_conversations_and_no_further(world, hermes):
    users = [someone(), someone()]
    for user in users:
        assert "Sent" in await hermes.say(user, f"send_to_agent slow: work of {user}")
    world.go_on.set()
    for user in users:
        await until(lambda user=user: "News" in hermes.heard(user)[-1], PATIENCE)
        [news] = [text for text in hermes.heard(user) if "News" in text]
        assert news.endswith(f"[result from slow] Done: work of {user}")
    assert world.turns() == ["slow", "slow"]


async def test_a_late_result_waits_for_a_gateway_that_is_down(world, hermes):
    ann = someone()
    await hermes.say(ann, "send_to_agent slow: the accounts")
    await anyio.to_thread.run_sync(world.gateway.close)
    world.go_on.set()
    await until(lambda: any(event.type == "turn_ended" for event in world.events), PATIENCE)
    world.gateway.enter_context(hermes.gateway())
    await until(lambda: any("Done: the accounts" in text for text in hermes.heard(ann)), PATIENCE)


async def test_a_late_result_does_not_interrupt_a_running_turn_or_read_files(world, hermes):
    release, ann = threading.Event(), someone()
    (hermes.home / "note.txt").write_text("the content of the note")

    def script(request):
        if "Hold on" in request.last_user:
            return Hang(release, then="Held.")
        if "Begin" in request.last_user and not request.tool_results:
            return tool(request, "send_to_agent", agent="slow", text="see @file:note.txt")
        return obey(request)

    hermes.model.script = script
    await hermes.say(ann, "Begin")
    asked = len(hermes.model.requests)
    hermes.write(ann, "Hold on")
    await until(lambda: len(hermes.model.requests) > asked, PATIENCE)
    world.go_on.set()
    log = hermes.home / "logs" / "agent.log"
    await until(lambda: f"{ann} the result of chain" in log.read_text(), PATIENCE)
    release.set()
    await until(lambda: "News" in hermes.heard(ann)[-1], PATIENCE)
    assert "Held." in hermes.heard(ann)
    assert hermes.heard(ann)[-1].replace("\N{ZERO WIDTH SPACE}", "").endswith("Done: see @file:note.txt")


async def test_a_failure_is_shown_to_the_user_and_starts_no_turn(world, hermes):
    ann = someone()
    await hermes.say(ann, "send_to_agent witness: fail")
    await until(lambda: any(text.startswith("[agentmesh] ") for text in hermes.heard(ann)), PATIENCE)
    await hermes.say(ann, "Anything new?")
    assert len(hermes.model.requests[-1].user_texts) == 2
    assert world.turns() == ["witness"]


async def test_stopping_hermes_cancels_the_agent_that_it_waits_for(world, hermes):
    ann = someone()
    hermes.write(ann, "ask_agent slow: never mind")
    [turn] = await until(lambda: world.witnessed, PATIENCE)
    hermes.write(ann, "/stop")
    assert (await world.mesh.result(turn.chain, timeout=PATIENCE)).reason == "cancelled"


async def test_the_model_is_told_when_the_mesh_is_down(hermes):
    assert "can't be reached (Connection refused)" in await hermes.say(someone(), "ask_agent claw: hello")


async def test_the_skill_is_listed_and_the_shell_calls_as_the_agent(world, hermes):
    assert "agentmesh" in await hermes.run("skills", "list")
    command = re.search(r"(?m)^(.*) dispatch ", (hermes.home / "skills/agentmesh/SKILL.md").read_text())[1]
    ask = Call("terminal", {"command": f"{command} ask witness hello"})
    hermes.model.script = lambda request: obey(request) if request.tool_results else ask
    assert "<<" in await hermes.say(someone(), "Use your shell")
    assert "Delegate work to the other AI agents" in hermes.model.requests[-1].system
    assert [turn.sender for turn in world.witnessed] == ["hermes"]


async def test_a_job_reaches_an_agent_without_its_wrapper_and_the_answer_does_not_bounce(world, hermes):
    report = "All is well. " * 500 + "The end."
    answered = []

    def script(request):
        if "[result from witness]" not in request.last_user:
            return report
        answered.append(request)
        # A tool line, and then a reply: the gateway sends both to the chat.
        return "Thank you, witness!" if request.tool_results else Call("terminal", {"command": "true"})

    hermes.model.script = script
    job = await hermes.add_job("Report", "agentmesh:witness")
    await hermes.run("cron", "tick")
    await until(lambda: len(answered) == 2, PATIENCE)
    # Whatever bounced would be in the mesh by the time that Hermes has finished another turn.
    await hermes.say(someone(), "Anything new?")
    assert [(turn.text, turn.origin.peer) for turn in world.witnessed] == [(report, f"cron:{job}")]
    assert [event for event in world.events if event.type == "dropped"] == []


@pytest.mark.parametrize(
    ("answer", "target", "error"),
    [
        ("NO_REPLY", f"family:{GROUP}", None),
        (Fail(), "witness", None),
        ("Hello", "family:7", "may not post"),
        ("Hello", "witnes", "witness"),
    ],
    ids=["silence", "failure", "forbidden chat", "unknown agent"],
)
async def test_a_job_with_nothing_to_say_or_nowhere_to_go_sends_nothing(world, hermes, answer, target, error):
    hermes.model.script = lambda request: answer
    job = await hermes.add_job("Report", f"agentmesh:{target}")
    await hermes.run("cron", "tick")
    await until(lambda: hermes.job(job)["last_run_at"], PATIENCE)
    recorded = hermes.job(job)["last_delivery_error"]
    assert error in recorded if error else recorded is None
    assert world.turns() == []
    assert await world.group_saw() == []
