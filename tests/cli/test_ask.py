import json
import signal

import pytest

from tests.cli.meshes import result_of, started
from tests.cli.terminal import on_terminal

pytestmark = pytest.mark.slow

AWKWARD = "[bold]x[/bold] :smile: \x1b]0;title\x07\x1b[31m\tred\r\n桐香 \u202e" + " long" * 40_000


def test_a_reply_reaches_a_pipe_byte_for_byte(mesh):
    done = mesh.run("ask", "echo", "-", input=AWKWARD.encode(), env={"PYTHONIOENCODING": "ascii"})
    assert (done.stdout, done.stderr) == (AWKWARD + "\n", "")


def test_json_holds_the_result_of_a_delegation(mesh):
    result = mesh.json("ask", "boss", "hello")
    assert (result["status"], result["text"], result["turns"]) == ("completed", "echo says hello", 3)
    assert [message["kind"] for message in result["transcript"]] == ["request", "task", "result", "reply"]


@pytest.mark.parametrize(
    ("agent", "code", "notice"),
    [("mute", 0, ""), ("rock", 3, "max_hops = 4"), ("broken", 4, "broken failed: out of quota")],
)
def test_the_exit_code_says_how_the_chain_ended(mesh, agent, code, notice):
    done = mesh.run("ask", agent, "go", expect=code)
    assert done.stdout == ""
    assert done.stderr.count(notice) == 1


def test_origin_files_and_id_reach_the_agent(mesh, tmp_path):
    (tmp_path / "notes.txt").write_text("spring")
    arguments = ["ask", "who", "hi", "--channel", "sms", "--group", "g", "--thread", "7", "--id", "once"]
    first, second = (mesh.run(*arguments, "--file", tmp_path / "notes.txt").stdout for _ in range(2))
    assert json.loads(first)["session"].startswith("agent:who:sms:group:g:")
    assert json.loads(first)["files"] == {"notes.txt": "spring"}
    assert second == first


def test_files_of_a_reply_stay_in_their_folder_and_overwrite_nothing(mesh, tmp_path):
    (tmp_path / "sketch.txt").write_text("mine")
    result = mesh.json("ask", "painter", "draw", "--save-to", tmp_path)
    assert result["attachments"][0]["path"] == str(tmp_path / "sketch-2.txt")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "sketch.txt": "mine",
        "sketch-2.txt": "lines",
    }


def test_a_timeout_stops_the_chain(mesh):
    result = mesh.json("ask", "gate", "never", "--peer", "hasty", "--timeout", "200ms", expect=5)
    assert result["status"] == "timeout"
    assert result_of(mesh, result["chain"]).reason == "cancelled"


def test_notices_come_as_they_happen_and_ctrl_c_stops_the_chain(mesh):
    with mesh.start("ask", "away", "hello?") as process:
        assert b"away is down" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == 130
    assert mesh.json("trace")["reason"] == "cancelled"


def test_sigterm_stops_the_chain(mesh):
    with mesh.start("ask", "gate", "terminated", "--peer", "terminated") as process:
        chain = started(mesh, "terminated")
        process.terminate()
    assert process.returncode == 143
    assert result_of(mesh, chain).reason == "cancelled"


def test_a_broken_pipe_is_quiet(mesh):
    with mesh.start("ask", "echo", "nobody reads this") as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_an_approval_is_asked_on_the_terminal(mesh):
    with on_terminal(mesh, "ask", "careful", "go") as terminal:
        terminal.expect("careful asks for approval: Run \\x1b[2Jrm?\nAllow? [y/N] ")
        terminal.type("y\n")
        terminal.expect("it was allowed")
        assert terminal.exit_code() == 0


def test_without_a_terminal_an_approval_is_denied(mesh):
    assert mesh.run("ask", "careful", "go", input=b"y\n").stdout == "it was denied\n"


def test_from_an_agents_shell_calls_need_no_file_and_join_its_chain(mesh):
    result = mesh.json("ask", "shell", "go")
    assert (result["text"], result["turns"]) == ("a\nb", 3)


def test_interim_words_go_to_standard_error(mesh):
    done = mesh.run("ask", "author", "Part 2.")
    assert done.stdout == "Part 2.\n" and done.stderr.startswith("author: Part 1.\nStill part 1.\n")
