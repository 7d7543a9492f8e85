"""Questions, limits, ``result``, ``answer``, ``steer`` and ``continue`` at the command line."""

import pytest

from agentmesh.cli import options
from agentmesh.errors import UsageError
from tests.cli.meshes import let_through, result_of, started, with_client
from tests.cli.terminal import on_terminal
from tests.waiting import until


def question_of(mesh, chain):
    return with_client(mesh, lambda client: until(lambda: client.questions(chain)))[0]


def test_a_question_is_put_on_the_terminal_once_and_as_text(mesh):
    with on_terminal(mesh, "ask", "curious", "go") as terminal:
        terminal.expect("Answer (Enter for none): ")
        terminal.type("2\n")
        assert terminal.exit_code() == 0
        assert terminal.screen == (
            "curious asks: Which [b]\\x1b[2Jcolour?\n1. red\n2. blue\n"
            "Answer (Enter for none): 2\nyou said 'blue'\n"
        )


@pytest.mark.slow
def test_with_no_terminal_a_question_gets_none_at_once(mesh):
    done = mesh.run("ask", "curious", "go", input=b"1\n")
    assert (done.stdout, done.stderr) == ("you said None\n", "")


@pytest.mark.slow
def test_a_chain_that_nobody_waits_for_is_answered_once_and_by_no_agent(mesh):
    chain = mesh.run("ask", "curious", "go", "--no-wait", "--peer", "absent").stdout.strip()
    question = question_of(mesh, chain)
    assert "asks: Which [b]\\x1b[2Jcolour?\n1. red" in mesh.run("answer", chain[:12]).stdout
    assert "The work goes on" in mesh.run("result", chain, "--timeout", "100ms", expect=5).stderr

    async def issue(client):
        return client.services.tokens.issue("echo")

    agent = {"AGENTMESH_TOKEN": with_client(mesh, issue), "AGENTMESH_URL": mesh.node.url}
    for command in (["answer", chain, "1"], ["steer", chain, "x"], ["continue", chain]):
        assert "An agent can't" in mesh.run(*command, env=agent, expect=2).stderr
    assert "An agent can't" in mesh.run("chat", "--peer", "absent", input=b"/steer x", env=agent).stderr
    assert "--max-hops" in mesh.run("ask", "who", "x", "--max-hops", 1, env=agent, expect=2).stderr

    assert mesh.json("answer", chain, "2") == {"chain": chain, "question": question.id}
    assert mesh.run("answer", chain, "1", expect=2).stderr == "error: No question of that chain is open.\n"
    assert mesh.run("result", chain).stdout == "you said 'blue'\n"


@pytest.mark.slow
def test_steer_reaches_a_running_chain_and_no_ended_one(mesh):
    chain = with_client(mesh, lambda client: client.send("steered", "adrift", peer="pilot"))
    started(mesh, "adrift")
    mesh.run("steer", chain, "-", input=b"north\n")
    assert result_of(mesh, chain).text == "now north"
    late = mesh.run("steer", chain, "south", expect=2)
    assert late.stderr == "error: That chain has ended, so there is nothing to steer.\n"


@pytest.mark.slow
def test_a_flag_only_lowers_and_the_notice_gives_the_command_that_goes_on(mesh):
    assert "max_hops = 4" in mesh.run("ask", "relay", "go", "--max-hops", 50, expect=3).stderr
    stopped = mesh.run("ask", "relay", "go", "--max-turns", 3, expect=3).stderr
    assert "max_turns = 3" in stopped
    _, *command = stopped.split("`")[1].split()
    assert mesh.run(*command).stdout == "done with second\n"
    assert "has gone on already" in mesh.run(*command, expect=2).stderr
    assert "nothing to continue" in mesh.run("continue", "last", expect=2).stderr


@pytest.mark.slow
def test_a_message_that_waits_is_told_what_to_run(mesh):
    with_client(mesh, lambda client: client.send("gate", "ahead", peer="queuer"))
    with on_terminal(mesh, "ask", "gate", "ahead", "--peer", "queuer") as terminal:
        terminal.expect("This message waits behind other work. `agentmesh status`")
        let_through(mesh, "ahead")
        assert terminal.exit_code() == 0


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ((0, None, None, None), "--max-hops: .*got 0"),
        ((None, -1, None, None), "--max-turns: .*got -1"),
        ((None, None, 10**30, None), "--max-tokens: "),
        ((None, None, None, 0.0), r"--max-cost: expected more than 0 dollars, got 0.0.$"),
        ((None, None, None, float("nan")), "--max-cost: .*nan"),
    ],
)
def test_a_bad_figure_is_refused_with_its_flag_and_the_cause(figures, cause):
    with pytest.raises(UsageError, match=cause):
        options.limits(*figures)
