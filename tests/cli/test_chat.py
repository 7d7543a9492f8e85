import pytest

from tests.cli.meshes import let_through, result_of, started, with_client
from tests.cli.terminal import CTRL_C, CTRL_D, LEFT, UP, on_terminal

WORKING = "\n(working: /steer TEXT, /status, /stop)\n>"
QUESTION = "asks: Which [b]\\x1b[2Jcolour?\n1. red\n2. blue\n"
ANSWER = "Answer (Enter for none):"
APPROVAL = "Allow? [y/N] (a: always, in this session, for this same action)"
LATE = "That question is closed, so this was not passed on."


@pytest.fixture(scope="module")
def shared(mesh):
    with on_terminal(mesh, "chat", "--peer", "talker", colour=True) as terminal:
        # The greeting has the same words as the answer below, so it is taken first.
        terminal.expect("Say whom you mean: ")
        terminal.see("leaves.\n>")
        terminal.type("hello\r")
        terminal.expect("Say whom you mean: ")
        yield terminal


@pytest.fixture
def chat(shared):
    """One process for most tests, on a clear screen."""
    shared.type("\x0c")
    shared.see_only(">")
    return shared


def test_handovers_are_shown_and_the_last_agent_named_gets_the_next_message(chat):
    chat.type("@boss spring\r")
    chat.see_only(
        "> @boss spring\n  boss → echo (task): @echo spring\n  echo → boss (result): @echo spring\n"
        "boss: echo says spring\n>"
    )
    chat.type("summer\r")
    chat.see("boss: echo says summer\n>")


def test_output_leaves_the_line_being_typed_whole_and_editable(mesh, chat):
    chat.type("gate: streamed\r")
    chat.see(f"gate: so far{WORKING}")
    chat.type("echo: hlf")
    chat.see(f"gate: so far{WORKING} echo: hlf")
    let_through(mesh, "streamed")
    chat.see_only("> gate: streamed\ngate: so far, so good: streamed\n> echo: hlf")
    chat.type(f"{LEFT}{LEFT}a\r")
    chat.see("\necho: half\n>")
    chat.type(UP + UP)
    chat.see("> gate: streamed")
    chat.type(CTRL_C)
    chat.see("\necho: half\n>")


def test_a_paste_is_one_message_of_any_length_and_stays_text(chat):
    chat.type("\x1b[200~echo: [red]\x1b[2J\r" + "word " * 850 + "end\x1b[201~\r")
    chat.see("end\n>")
    assert "\necho: [red]\\x1b[2J\n" in chat.picture
    assert chat.picture.replace("\n", "").count("word") == 1700


def test_a_question_takes_a_number_or_any_words_or_nothing(chat):
    for typed, heard in [("2", "'blue'"), ("dark green", "'dark green'"), ("", "None")]:
        chat.type("@curious\r")
        chat.see(f"\ncurious {QUESTION}{ANSWER}")
        chat.type(f"{typed}\r")
        chat.see(f"curious: you said {heard}\n>")
    assert chat.picture.count("asks:") == 3


def test_a_line_begun_before_a_question_is_no_answer_and_commands_pass_it(mesh, chat):
    chat.type("@curious slowly\r")
    started(mesh, "slowly")
    chat.type("echo: my next")
    chat.see("> echo: my next")
    let_through(mesh, "slowly")
    chat.see(f"{QUESTION}> echo: my next")
    chat.type("\r")
    chat.see(f"so this message waits. /steer TEXT corrects running work; /stop ends it.\n{ANSWER}")
    chat.type("/status\r")
    chat.see(f"- curious waits for an answer from talker\n{ANSWER}")
    chat.type("red\r")
    chat.see("curious: you said 'red'\necho: my next\n>")


@pytest.mark.parametrize(("early", "rest"), [("", "2"), ("dark gr", "een")])
def test_a_late_answer_gets_one_line_and_begins_nothing(mesh, chat, early, rest):
    word = f"late-{rest}"
    let_through(mesh, word)
    chat.type(f"@curious {word}\r")
    chat.see(ANSWER)
    chat.type(early)
    chat.see(f"{ANSWER} {early}".strip())
    with_client(mesh, lambda client: client.answer(started(mesh, word), None))
    chat.see_that(lambda picture: "you said None" in picture and "(working" not in picture)
    chat.type(f"{rest}\r")
    chat.see(f" {early}{rest}\n{LATE}\n>")


def test_a_second_press_gets_one_line(mesh, chat):
    chat.type("@curious then-wait\r")
    chat.see(ANSWER)
    chat.type("1\r")
    started(mesh, "then-wait")
    chat.type("1\r")
    chat.see_that(lambda picture: LATE in picture)
    let_through(mesh, "then-wait")
    chat.see("curious: you said 'red'\n>")


def test_always_holds_until_a_fresh_session(chat):
    for typed, outcome in [("y", "allowed"), ("", "denied"), ("a", "allowed")]:
        chat.type("@careful go\r")
        chat.see(f"careful asks for approval: Run \\x1b[2Jrm?\n{APPROVAL}")
        chat.type(f"{typed}\r")
        chat.see(f"careful: it was {outcome}\n>")
    chat.type("again\r")
    chat.see("> again\ncareful: it was allowed\n>")
    chat.type("/new\ragain\r")
    chat.see(APPROVAL)
    chat.type("n\r")
    chat.see("careful: it was denied\n>")


def test_steer_corrects_running_work_and_nothing_else(mesh, chat):
    chat.type("/steer shorter\r")
    chat.see_only("> /steer shorter\nNothing of yours is running here, so there is nothing to steer.\n>")
    chat.type("@steered astray\r")
    started(mesh, "astray")
    for command, line in [
        ("/steer", "Say what should change"),
        ("/continue", "nothing to continue"),
        ("/stop echo", "echo is not working here"),
    ]:
        chat.type(f"{command}\r")
        chat.expect(line)
    chat.type("/steer in French\r")
    chat.expect("The correction goes to the running work.")
    chat.expect("now in French")
    chat.see("\n>")


def test_continue_goes_on_once(chat):
    chat.type("@relay go\r")
    chat.expect("goes on from here")
    chat.type("/continue\r")
    chat.see("relay: done with second\n>")
    chat.type("/continue\r")
    chat.see("> /continue\nNo limit has stopped your last work here, so there is nothing to continue.\n>")


def test_ctrl_c_and_stop_end_the_chain_and_drop_what_waits(mesh, chat):
    for word, keys in [("first", CTRL_C), ("second", CTRL_C), ("third", "/stop\r")]:
        chat.type(f"gate: {word}\r")
        chain = started(mesh, word)
        chat.see(f"gate: so far{WORKING}")
        chat.type("echo: unsent\r")
        chat.see(f"/stop ends it.{WORKING}")
        chat.type(keys)
        chat.see("Stopped. 1 waiting message dropped.\n>")
        assert result_of(mesh, chain).reason == "cancelled"


def test_interim_words_are_shown_whole_and_once(chat):
    chat.type("author: NO_REPLY\r")
    chat.expect("painter: ")
    chat.see("--save-to DIR keeps them.\n>")
    assert "author: Part 1.\nStill part 1.\n" in chat.picture and "painter: here\n" in chat.picture
    assert chat.picture.count("Still part 1.") == 1


def test_history_outlives_the_chat_is_private_and_holds_no_answers(mesh, chat):
    chat.type("@curious\r")
    chat.see(ANSWER)
    chat.type("hunter2\r")
    chat.see("you said 'hunter2'\n>")
    history = mesh.folder / "user-state/agentmesh/chat-history"
    assert history.stat().st_mode & 0o777 == 0o600 and "hunter2" not in history.read_text()
    with on_terminal(mesh, "chat", "gate", "--peer", "later") as later:
        later.see("leaves.\n>")
        later.type(UP)
        later.see("> @curious")
        later.type("\x15fourth\r")
        chain = started(mesh, "fourth")
        later.type(CTRL_D)
        assert later.exit_code() == 0
        later.see("Stopped.")
        assert later.is_echoing
    assert result_of(mesh, chain).reason == "cancelled"


@pytest.mark.slow
def test_a_dumb_terminal_gets_no_escapes_and_can_answer(mesh):
    with on_terminal(mesh, "chat", "curious", "--peer", "dumb", term="dumb") as terminal:
        terminal.expect("\n> ")
        terminal.type("go\n")
        terminal.expect(ANSWER)
        terminal.type("1\n")
        terminal.expect("curious: you said 'red'\n> ")
        terminal.type(CTRL_D)
        assert terminal.exit_code() == 0
        assert "\x1b" not in terminal.screen


@pytest.mark.slow
def test_from_a_pipe_a_question_gets_no_answer_and_a_later_chat_can_continue(mesh):
    done = mesh.run("chat", "--peer", "script", input=b"/steer x\n/usage\n@curious\n@relay go\n")
    assert done.stdout.startswith("curious: you said None\n") and "max_hops" in done.stderr
    assert "relay: done with second" in mesh.run("chat", "--peer", "script", input=b"/continue").stdout


@pytest.mark.slow
def test_lines_from_a_pipe_are_answered_in_turn(mesh):
    done = mesh.run("chat", "who", "--peer", "piped", input=b"one\n/agents\n/help\n/new\ntwo")
    first, second = done.stdout.splitlines()
    assert 'direct:piped"' in first
    assert "direct:piped:new:" in second
    assert "echo: Repeats" in done.stderr
    assert "/stop: " in done.stderr
