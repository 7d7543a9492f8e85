import os
import signal
import subprocess
import sys

import anyio
import pytest

from agentmesh.connector import AgentError, ConnectorError, register_secret
from agentmesh.process import run, spawn
from tests.children import alive, pids_in
from tests.waiting import until

pytestmark = pytest.mark.anyio


def sh(script):
    return ["sh", "-c", script]


async def test_returns_the_output_and_the_status():
    finished = await run(sh("cat; echo oops >&2; exit 3"), input="你好".encode() * 100_000)
    assert (finished.stdout, finished.stderr) == ("你好" * 100_000, "oops\n")
    assert finished.ending == "exited with status 3"


async def test_names_the_signal_that_ended_a_program():
    assert "signal 9" in (await run(sh("kill -9 $$"))).ending


async def test_arguments_pass_through_no_shell(tmp_path):
    text = "$(touch a); `touch b` * > c"
    assert (await run(["printf", "%s", text], cwd=tmp_path)).stdout == text
    assert list(tmp_path.iterdir()) == []


async def test_a_program_need_not_read_its_input():
    assert (await run(["echo", "hi"], input=b"x" * 1_000_000)).stdout == "hi\n"


async def test_bytes_that_are_not_text_are_replaced():
    assert (await run(["cat"], input=b"a\xffb\xe4")).stdout == "a\ufffdb\ufffd"


async def test_streams_output_and_never_half_a_character(tmp_path):
    seen = []

    async def on_output(text):
        seen.append(text)
        (tmp_path / "go").touch()

    script = r"printf 'a\344'; until [ -e go ]; do sleep 0.02; done; printf '\275\240'"
    assert (await run(sh(script), cwd=tmp_path, on_output=on_output)).stdout == "a你"
    assert seen[0] == "a"


async def test_a_slow_callback_loses_no_output():
    async def on_output(text):
        await anyio.sleep_forever()

    assert len((await run(["cat"], input=b"x" * 500_000, on_output=on_output)).stdout) == 500_000


async def test_a_flood_of_output_fails_and_ends_the_program(tmp_path):
    with pytest.raises(AgentError, match="more than 1000 bytes"):
        await run(sh("echo $$ > pids; exec yes"), cwd=tmp_path, max_output=1000)
    assert not any(map(alive, await pids_in(tmp_path / "pids")))


async def test_keeps_only_the_end_of_standard_error_and_no_secret():
    register_secret("hunter2-of-a-child")
    finished = await run(sh("yes | head -c 2000000 >&2; echo key hunter2-of-a-child >&2"))
    assert len(finished.stderr) < 20_000
    assert finished.stderr.endswith("key ***\n")


@pytest.mark.parametrize(
    ("mode", "message"), [(None, "was not found"), (0o644, "not executable"), (0o755, "not a program")]
)
async def test_names_a_program_that_can_not_start(tmp_path, mode, message):
    program = tmp_path / "agent"
    if mode:
        program.write_text("plain words")
        program.chmod(mode)
    with pytest.raises(ConnectorError, match=f"agent.* {message}"):
        await run([str(program)])


async def test_names_a_missing_folder(tmp_path):
    with pytest.raises(ConnectorError, match="gone: there is no such folder"):
        await run(["true"], cwd=tmp_path / "gone")


async def test_names_arguments_that_are_too_long():
    with pytest.raises(AgentError, match="too long"):
        await run(["true", "x" * 3_000_000])


async def test_talks_to_a_child_and_ends_it_with_the_block():
    async with spawn(["cat"]) as child:
        await child.stdin.send(b"ping")
        assert (await child.stdout.receive(), child.returncode) == (b"ping", None)
    assert child.returncode == -signal.SIGTERM


async def test_an_error_in_the_block_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with spawn(["cat"]) as child:
            raise KeyError
    assert not alive(child.pid)


async def test_what_a_program_leaves_running_is_ended(tmp_path):
    finished = await run(sh("sleep 600 & echo $! > pids; echo done"), cwd=tmp_path)
    assert finished.stdout == "done\n"
    assert not any(map(alive, await pids_in(tmp_path / "pids")))


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("sleep 600 & echo $$ $! > pids; wait", id="a grandchild"),
        pytest.param("trap '' TERM; sleep 600 & echo $$ $! > pids; wait", id="deaf to SIGTERM"),
        pytest.param(
            "setsid sh -c 'echo $PPID $$ > pids; exec sleep 600' & wait",
            id="in a session of its own",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"),
        ),
    ],
)
async def test_cancellation_leaves_no_process(tmp_path, script):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: run(sh(script), cwd=tmp_path, grace=0.2))
        pids = await pids_in(tmp_path / "pids")
        assert all(map(alive, pids))
        tasks.cancel_scope.cancel()
    await until(lambda: not any(map(alive, pids)))


async def test_a_child_may_clean_up_before_it_is_killed(tmp_path):
    script = "trap 'sleep 0.1; touch saved; exit' TERM; echo up; while :; do sleep 0.05; done"
    async with spawn(sh(script), cwd=tmp_path, grace=30) as child:
        await child.stdout.receive()
    assert (tmp_path / "saved").exists()


async def test_children_end_when_their_parent_is_killed(tmp_path):
    script = "trap '' TERM; read go; sleep 600 & echo $$ $! > pids; wait"
    parent = f"import anyio, agentmesh.process as p; anyio.run(lambda: p.run({sh(script)}, grace=0.2))"
    with subprocess.Popen([sys.executable, "-c", parent], cwd=tmp_path, start_new_session=True) as process:
        try:
            pids = await pids_in(tmp_path / "pids")
            assert all(map(alive, pids))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    await until(lambda: not any(map(alive, pids)))
