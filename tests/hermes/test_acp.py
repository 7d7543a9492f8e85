"""The real Hermes behind ``hermes-acp``. The last ``do-NAME`` in a prompt tells its model what to do."""

import os
import re
import secrets
import signal
import sys
import threading
from types import SimpleNamespace

import anyio
import pytest

from agentmesh_hermes import HermesAcp
from agentmesh_hermes.acp import _Hermes
from tests.builtin.acp_rig import findings_of, talking_to
from tests.children import alive, pids_in
from tests.hermes import trials
from tests.real import work
from tests.real.hermes import VENV, hermes_command, hermes_keys, make_home
from tests.real.model import Call, Fail, Hang, Say, ScriptedModel, Tokens
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]

ABANDONED = "Leave it undone"


class Script:
    def __init__(self):
        self.release = threading.Event()
        self.waiting = 0

    def __call__(self, request):
        verb, argument = re.findall(r"do-(\w+)(?:<(.*?)>)?", request.last_user)[-1]
        results = request.tool_results
        match verb:
            case "recall":
                return "recalled " + " ".join(re.findall(r"do-say<(\w+)>", " ".join(request.user_texts)))
            case "fail":
                return Fail(int(argument), "@helper out of quota")
            case "stumble":
                return Fail(401) if results else Call("terminal", {"command": "true"}, "Let me look.")
            case "run":
                return "ran" if results else Call("terminal", {"command": argument}, "Let me run that.")
            case "start":
                return "started" if results else Call("terminal", {"command": argument, "background": True})
            case "write":
                return "wrote" if results else Call("write_file", {"path": argument, "content": "hi"})
            case "ask":
                [tool] = [name for name in request.tool_names if name.endswith("__ask_agent")]
                if results:
                    return re.search(r"helped \w+", results[-1])[0]
                return Call(tool, {"agent": "helper", "text": argument})
            case "wait":
                self.waiting += 1
                return Hang(self.release)
        return argument


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(autouse=True)
def script(model):
    script = model.script = Script()
    yield script
    script.release.set()


def watched_hermes(folder, model, **keys):
    """A connector, and a function that lists the pids of its processes, oldest first."""
    pids = folder / "pids"
    command = ["/bin/sh", "-c", 'echo $$ >> "$0"; exec "$@"', str(pids), *hermes_command()]
    connector = HermesAcp(**hermes_keys(make_home(folder / "home", model.url)) | {"command": command}, **keys)
    return connector, lambda: [int(pid) for pid in pids.read_text().split()]


@pytest.fixture(scope="module")
async def shared(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hermes")
    connector, pids = watched_hermes(folder, model)
    helped = []

    async def helper(turn):
        helped.append(turn)
        return f"helped {turn.text}"

    async with talking_to(
        connector, workspace=folder / "work", others={"helper": helper, "lead": work.lead}
    ) as talk:
        yield SimpleNamespace(talk=talk, pids=pids, helped=helped, workspace=folder / "work")
    assert not any(map(alive, pids()))


@pytest.fixture
def peer():
    return secrets.token_hex(4)


async def test_it_works_on_a_file_and_obeys_no_command_in_its_briefing(shared, model):
    await work.work_on_a_file(shared.talk.mesh, model, shared.workspace, work.terminal)


async def test_thinking_is_a_sign_of_work(shared, model, monkeypatch):
    await work.think_at_length(shared.talk.mesh, model, monkeypatch)


async def test_people_stay_in_charge(shared, model, monkeypatch, tmp_path):
    mesh, chunks, is_aside = shared.talk.mesh, [], _Hermes.is_aside
    monkeypatch.setattr(_Hermes, "is_aside", lambda self, text: chunks.append(text) or is_aside(self, text))
    await trials.steer_during_a_tool(mesh, model, tmp_path, lambda: "Steer queued" in "".join(chunks))
    await trials.steer_with_no_tool_to_come(mesh, model)
    await trials.overspend(mesh, model, tmp_path)


@pytest.mark.parametrize("in_place", [True, False])
async def test_a_compaction_and_its_own_call_are_counted_once(model, tmp_path, in_place):
    def script(request):
        if not request.tool_names:
            return "A summary of it all."
        return Say("Noted.", tokens=Tokens(len(str(request.body)) // 4, 10, 5))

    model.script, begun = script, len(model.requests)
    compression = {"in_place": in_place, "protect_first_n": 0, "protect_last_n": 1, "target_ratio": 0.1}
    config = {"compression": compression, "model": {"context_length": 64_000}}
    async with talking_to(HermesAcp(**hermes_keys(make_home(tmp_path, model.url, config)))) as talk:
        for number in range(7):
            since = len(model.requests)
            result = await talk.ask(f"Part {number} {'and so on ' * 4500}")
            assert Tokens.of(result.usage) == model.tally(since)
    assert any(not request.tool_names for request in model.requests[begun:-2])


async def test_where_hermes_s_files_are_out_of_reach_its_answers_give_the_usage(model, tmp_path):
    keys = hermes_keys(make_home(tmp_path / "home", model.url))
    keys |= {"home": tmp_path, "command": ["env", f"HERMES_HOME={keys['home']}", *keys["command"]]}
    async with talking_to(HermesAcp(**keys)) as talk:
        for text in ("do-run<true>", "do-say<more>"):
            since = len(model.requests)
            assert Tokens.of((await talk.ask(text)).usage) == model.tally(since)


async def test_a_call_and_an_approval_outlast_hermess_own_limits(model, tmp_path):
    # Hermes as it is, but with 0.1 s in place of its 300 for a tool and its 60 for an approval.
    impatient = tmp_path / "hermes"
    impatient.write_text(
        f"#!{VENV}/bin/python\nfrom hermes_cli.main import main\nfrom tools import mcp_tool\n"
        "assert mcp_tool._DEFAULT_TOOL_TIMEOUT == 300\nmcp_tool._DEFAULT_TOOL_TIMEOUT = 0.1\n"
        "from acp_adapter.permissions import make_approval_callback as command\n"
        "from acp_adapter.edit_approval import make_acp_edit_approval_requester as edit\n"
        "for maker in (getattr(command, 'func', command), getattr(edit, 'func', edit)):\n"
        "    assert 60 in maker.__defaults__\n"
        "    maker.__defaults__ = tuple(0.1 if it == 60 else it for it in maker.__defaults__)\n"
        "main()\n"
    )
    impatient.chmod(0o755)
    keys = hermes_keys(make_home(tmp_path / "home", model.url)) | {"command": [str(impatient)]}

    async def helper(turn):
        await anyio.sleep(2)
        return "helped slowly"

    async def slowly(approval):
        asked.append((approval.always, approval.timeout))
        await anyio.sleep(1)
        return True

    asked, litter, note = [], tmp_path / "work/litter", tmp_path / "work/note"
    litter.mkdir(parents=True)
    async with talking_to(HermesAcp(**keys), others={"helper": helper}, workspace=litter.parent) as talk:
        assert await talk.answer("do-ask<anything>") == "helped slowly"
        await talk.answer("do-run<rm -rf litter>", on_approval=slowly)
        await talk.answer(f"do-write<{note}>", on_approval=slowly)
    assert (litter.exists(), note.exists()) == (False, True)
    assert asked == [("run a command marked as recursive delete", 3600), ("edit files", 3600)]


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("do-fail<401>", "HTTP 401"),
        ("do-fail<500>", "HTTP 500"),
        ("do-say<>", "empty content"),
        ("do-stumble", "logs/errors.log"),
    ],
)
async def test_a_failure_of_the_model_is_no_answer_and_reaches_no_agent(shared, peer, prompt, cause):
    shared.helped.clear()
    assert cause in await shared.talk.failure(prompt, peer)
    assert shared.helped == []


async def test_an_answer_that_reads_like_an_error_is_an_answer(shared, peer):
    assert await shared.talk.answer("do-say<HTTP 401: means no login>", peer) == "HTTP 401: means no login"


async def test_the_model_is_told_once_to_leave_a_failed_request(shared, peer, model):
    await shared.talk.failure("do-fail<401>", peer)
    await shared.talk.answer("do-say<next>", peer)
    assert re.search(f"do-fail.*{ABANDONED}.*do-say", model.requests[-1].last_user, re.DOTALL)
    await shared.talk.answer("do-say<later>", peer)
    assert ABANDONED not in model.requests[-1].last_user


async def test_tools_run_in_the_workspace_and_show_as_progress_but_not_in_the_reply(shared, peer):
    lines = []

    async def on_progress(progress):
        if progress.kind == "tool":
            lines.append(progress.text)
            (shared.workspace / "seen").touch()

    command = "until [ -e seen ]; do sleep 0.1; done"
    assert await shared.talk.answer(f"do-run<{command}>", peer, on_progress=on_progress) == "ran"
    assert lines == [f"terminal: {command}"]


@pytest.mark.parametrize("verdict", [True, False])
async def test_a_dangerous_command_and_an_edit_wait_for_the_person(shared, peer, verdict):
    victim, note = shared.workspace / f"victim-{verdict}", shared.workspace / f"note-{verdict}"
    victim.mkdir()
    questions = []

    async def on_approval(approval):
        questions.append(approval.question)
        return verdict

    assert await shared.talk.answer(f"do-run<rm -rf {victim}>", peer, on_approval=on_approval) == "ran"
    assert await shared.talk.answer(f"do-write<{note}>", peer, on_approval=on_approval) == "wrote"
    assert (victim.exists(), note.exists()) == (not verdict, verdict)
    assert f"rm -rf {victim}" in questions[0]
    assert str(note) in questions[1]


async def test_with_nobody_to_ask_a_dangerous_command_is_denied(shared, peer):
    victim = shared.workspace / "unattended"
    victim.mkdir()
    assert await shared.talk.answer(f"do-run<rm -rf {victim}>", peer) == "ran"
    assert victim.exists()


@pytest.mark.parametrize("policy", ["allow", "deny"])
async def test_a_standing_policy_asks_nobody(model, tmp_path, policy):
    victim = tmp_path / "victim"
    victim.mkdir()

    async def contrary(approval):
        return policy == "deny"

    async with talking_to(watched_hermes(tmp_path, model)[0], approvals=policy) as talk:
        assert await talk.answer(f"do-run<rm -rf {victim}>", on_approval=contrary) == "ran"
    assert victim.exists() == (policy == "deny")


async def test_each_session_calls_the_mesh_tools_in_its_own_chain(shared, peer):
    shared.helped.clear()
    chains = {name: await shared.talk.send(f"do-ask<{name}>", f"{peer}-{name}") for name in ("ann", "bob")}
    for name, chain in chains.items():
        assert (await shared.talk.result(chain)).text == f"helped {name}"
    assert {turn.text: turn.chain for turn in shared.helped} == chains


async def test_a_cancel_during_a_tool_ends_the_tool_and_the_session_goes_on(shared, peer, tmp_path):
    talk, processes = shared.talk, shared.pids()
    await talk.answer("do-say<apple>", peer)
    chain = await talk.send(f"do-run<echo $$ | tee {tmp_path}/tool; sleep 600>", peer)
    [tool] = await pids_in(tmp_path / "tool")
    await talk.mesh.stop(chain)
    assert (await talk.result(chain)).status == "stopped"
    assert await talk.answer("do-say<pear>", peer) == "pear"
    assert await talk.answer("do-ask<forked>", peer) == "helped forked"
    assert not alive(tool)
    assert shared.pids() == processes

    # The history is now that of a fork, which has to outlive the process too.
    os.kill(processes[-1], signal.SIGKILL)
    assert await talk.answer("do-recall", peer) == "recalled apple pear"
    assert await talk.answer("do-ask<loaded>", peer) == "helped loaded"


async def test_after_a_kill_the_history_is_back_and_is_not_replayed(shared, peer, model, script):
    talk, other = shared.talk, f"{peer}-other"
    await talk.answer("do-say<apple>", peer)
    chain = await talk.send("do-wait", other)
    await until(lambda: script.waiting)
    os.kill(shared.pids()[-1], signal.SIGKILL)
    cut_off = await talk.result(chain)
    assert cut_off.status == "failed"
    assert "signal 9" in cut_off.notices[0].text

    assert await talk.answer("do-recall", peer) == "recalled apple"
    assert ABANDONED not in model.requests[-1].last_user
    assert await talk.answer("do-say<again>", other) == "again"
    assert ABANDONED in model.requests[-1].last_user


async def test_sessions_outlive_the_mesh_and_a_loss_is_told(model, tmp_path):
    def mesh(folder):
        connector, _ = watched_hermes(folder, model)
        return talking_to(connector, mesh_options={"state_dir": tmp_path / "state"})

    async with mesh(tmp_path) as talk:
        await talk.answer("do-say<apple>")
    async with mesh(tmp_path) as talk:
        assert await talk.answer("do-recall") == "recalled apple"
    async with mesh(tmp_path / "elsewhere") as talk:
        assert re.fullmatch(r"\(.*could not be restored.*\)\n\npear", await talk.answer("do-say<pear>"))
        assert await talk.answer("do-recall") == "recalled pear"


async def test_the_pool_grows_to_its_bound_and_shrinks_and_a_moved_session_loses_nothing(
    model, script, tmp_path
):
    connector, pids = watched_hermes(tmp_path, model, max_processes=2, idle_close=0.5)
    async with talking_to(connector, concurrency=16) as talk:
        await talk.answer("do-say<apple>")
        chains = [await talk.send("do-wait", f"waiter-{number}") for number in range(7)]
        await until(lambda: script.waiting == 7, timeout=120)
        await talk.answer("do-say<pear>")  # The first process is full, so this is in the second.
        chains.append(await talk.send("do-wait", "last"))
        await until(lambda: script.waiting == 8)
        assert "max_processes" in await talk.failure("do-say<plum>", "bob", reason="busy")

        script.release.set()
        assert [(await talk.result(chain)).text for chain in chains] == ["released"] * 8
        first, second = pids()
        await until(lambda: not alive(second))
        assert alive(first)
        # The first process still holds the session as it was before it moved.
        assert await talk.answer("do-recall") == "recalled apple pear"
    assert not any(map(alive, pids()))


async def test_a_worn_process_is_replaced_once_its_turns_have_ended(model, script, tmp_path):
    connector, pids = watched_hermes(tmp_path, model, max_sessions=2)
    async with talking_to(connector) as talk:
        chain = await talk.send("do-wait", "bob")
        await until(lambda: script.waiting, timeout=120)
        await talk.answer("do-say<apple>")
        assert await talk.answer("do-recall") == "recalled apple"
        worn, fresh = pids()
        script.release.set()
        assert (await talk.result(chain)).text == "released"
        await until(lambda: not alive(worn))
        assert alive(fresh)


async def test_a_background_command_ends_with_the_mesh(model, tmp_path):
    async with talking_to(watched_hermes(tmp_path, model)[0]) as talk:
        await talk.answer(f"do-start<echo $$ | tee {tmp_path}/tool; sleep 600>")
        [tool] = await pids_in(tmp_path / "tool")
        assert alive(tool)
    await until(lambda: not alive(tool))


async def test_doctor_finds_a_working_hermes_and_warns_of_what_may_surprise(model, tmp_path, monkeypatch):
    monkeypatch.setattr("agentmesh_hermes.words.TESTED", "0.1.0")
    connector, pids = watched_hermes(tmp_path, model)
    make_home(connector.home, model.url, {"approvals": {"mode": "off"}})
    works, wrapped, version, unasked = await findings_of(connector, tmp_path)
    assert version.message.startswith("This is Hermes 0.19.0") and "run unasked" in unasked.message
    assert (works.level, wrapped.level) == ("ok", "warning") and "300 seconds" in wrapped.message
    assert not any(map(alive, pids()))


async def test_doctor_and_turns_name_a_missing_model(tmp_path):
    connector = HermesAcp(**hermes_keys(make_home(tmp_path / "home", None)))
    [finding] = await findings_of(connector, tmp_path)
    assert (finding.level, finding.message) == ("error", "Hermes has no model configured.")
    async with talking_to(connector) as talk:
        assert finding.cure in await talk.failure("do-say<hello>")


@pytest.mark.parametrize(("extra", "level"), [("acp", "error"), ("mcp", "warning")])
async def test_doctor_names_a_missing_extra(model, tmp_path, extra, level):
    # The package then can't be imported, as if the extra were absent.
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{extra!r}] = None")
    keys = hermes_keys(make_home(tmp_path / "home", model.url))
    keys["env"]["PYTHONPATH"] = str(tmp_path)
    finding = (await findings_of(HermesAcp(**keys), tmp_path))[-1]
    assert finding.level == level
    assert f"lacks its `{extra}` extra" in finding.message
    assert "hermes-agent[acp,mcp]" in finding.cure


async def test_doctor_names_a_missing_program_and_a_missing_home(tmp_path):
    [program] = await findings_of(HermesAcp(command="no-such-hermes"), tmp_path)
    assert "'no-such-hermes' was not found" in program.message
    [home] = await findings_of(HermesAcp(command=sys.executable, home="nowhere"), tmp_path)
    assert "no folder nowhere" in home.message
