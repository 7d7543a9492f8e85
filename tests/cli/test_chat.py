import pytest

from tests.cli.meshes import let_through, result_of, started
from tests.cli.terminal import CTRL_C, CTRL_D, on_terminal


def test_a_conversation_shows_handovers_streams_and_asks_for_approval(mesh):
    with on_terminal(mesh, "chat", "--peer", "talker") as terminal:
        terminal.expect("\n> ")
        terminal.type("hello\n")
        terminal.expect("Say whom you mean: ")
        terminal.type("@boss spring\n")
        terminal.expect("  boss → echo (task): @echo spring\n  echo → boss (result): @echo spring\n")
        terminal.expect("boss: echo says spring\n> ")
        terminal.type("summer\n")
        terminal.expect("boss: echo says summer\n> ")

        terminal.type("gate: streamed\n")
        terminal.expect("gate: so far")
        let_through(mesh, "streamed")
        terminal.expect("\n> ")
        assert "\ngate: so far, so good: streamed\n> " in terminal.screen

        for answer, outcome in [("y", "allowed"), ("", "denied")]:
            terminal.type("@careful go\n")
            terminal.expect("Allow? [y/N] ")
            terminal.type(f"{answer}\n")
            terminal.expect(f"careful: it was {outcome}\n> ")

        terminal.type("echo: [red]\x1b[2J\n")
        terminal.expect("echo: [red]\\x1b[2J\n> ")
        terminal.type(CTRL_D)
        assert terminal.exit_code() == 0
        assert "\x1b" not in terminal.screen


@pytest.mark.slow
def test_ctrl_c_and_stop_end_the_chain_and_ctrl_d_the_chat_too(mesh):
    with on_terminal(mesh, "chat", "gate", "--peer", "stopper") as terminal:
        for word, keys in [("first", CTRL_C), ("second", CTRL_C), ("third", "/stop\n"), ("fourth", CTRL_D)]:
            terminal.expect("\n> ")
            terminal.type(f"{word}\n")
            chain = started(mesh, word)
            terminal.type(keys)
            terminal.expect("Stopped.")
            assert result_of(mesh, chain).reason == "cancelled"
        assert terminal.exit_code() == 0


@pytest.mark.slow
def test_commands_pass_a_running_chain_and_messages_wait_for_it(mesh):
    with on_terminal(mesh, "chat", "gate", "--peer", "typist", colour=True) as terminal:
        terminal.expect("> ")
        terminal.type("busy\n")
        started(mesh, "busy")
        terminal.type("/status\n")
        terminal.expect("gate: up, 1 running")
        terminal.type("echo: next\n")
        let_through(mesh, "busy")
        terminal.expect("so good: busy")
        terminal.expect("echo: \x1b[0mnext")


@pytest.mark.slow
def test_lines_from_a_pipe_are_answered_in_turn(mesh):
    done = mesh.run("chat", "who", "--peer", "piped", input=b"one\n/agents\n/help\n/new\ntwo")
    first, second = done.stdout.splitlines()
    assert 'direct:piped"' in first
    assert "direct:piped:new:" in second
    assert "echo: Repeats" in done.stderr
    assert "/stop: " in done.stderr


def test_interim_words_are_shown_whole_and_once(mesh):
    with on_terminal(mesh, "chat", "author", "--peer", "reader") as terminal:
        terminal.expect("\n> ")
        terminal.type("NO_REPLY\n")
        terminal.expect("author: Part 1.\nStill part 1.\n")
        terminal.expect("painter: here\n")
        assert terminal.screen.count("Still part 1.") == 1
