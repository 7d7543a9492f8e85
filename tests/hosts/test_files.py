"""A file goes from Telegram to real OpenClaw and on to real Hermes, whose new file comes back."""

import secrets
import shlex
import threading
from pathlib import Path

import pytest

from tests.hosts.office import running_office
from tests.hosts.tool_world import tool
from tests.real.model import Hang
from tests.real.work import PATIENCE, saved_files, terminal
from tests.waiting import until_blocking

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

NAME, RESULT, LAST_WORDS = "Vertrag für Ann.txt", "marked-up.txt", "Hermes has marked it up."


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with running_office(tmp_path_factory.mktemp("office")) as office:
        yield office


def by_mention(request):
    if "[result from hermes]" in request.last_user:
        [path] = saved_files(request.last_user)
        return f"{LAST_WORDS}\nMEDIA: {path}"
    return "@hermes please mark up the attached contract"


def by_tool(request):
    """It adds a file of its own workspace, and leaves it to the mesh to pass Hermes's file on."""
    if request.tool_results:
        return LAST_WORDS
    files = [*saved_files(request.last_user), "house-rules.txt"]
    return tool(request, "ask_agent", agent="hermes", text="Please mark up the contract", files=files)


def hermes(request):
    if request.tool_results:
        return f"Done.\nMEDIA: {RESULT}"
    # After a kill, Hermes joins the prompt that was cut off to that of the rerun.
    task = request.last_user.rpartition("Leave it undone")[2]
    return terminal(f"cat {shlex.join(saved_files(task))} | tr a-z A-Z > '{RESULT}'")


def review(office, how, meanwhile=None):
    """``meanwhile`` runs when Hermes has been given the file, and has yet to work on it."""
    contract, rules, go_on = (
        f"clause {secrets.token_hex(8)}\n".encode(),
        b"no fine print\n",
        threading.Event(),
    )
    (office.gateway.workspace / "house-rules.txt").write_bytes(rules)
    office.claw.script, office.hermes.script = how, lambda request: Hang(go_on, then=hermes(request))
    office.claw.requests.clear()
    office.hermes.requests.clear()

    chat = office.send(NAME, contract, "Have this reviewed")
    until_blocking(lambda: office.hermes.requests, PATIENCE)
    if meanwhile:
        meanwhile()
    go_on.set()
    until_blocking(lambda: RESULT in dict(office.files_in(chat)) and LAST_WORDS in chat.texts, PATIENCE)

    # The chat sees each handover, with the files that are new to it.
    added = {"house-rules.txt": rules} if how is by_tool else {}
    assert office.files_in(chat) == [*added.items(), (RESULT, b"".join([contract, *added.values()]).upper())]
    assert chat.texts.count(LAST_WORDS) == 1 and office.telegram.refusals == []
    [given] = map(Path, saved_files(office.claw.requests[0].last_user))
    assert given.is_relative_to(office.gateway.workspace) and given.read_bytes() == contract
    assert "> Have this reviewed" in office.hermes.requests[0].last_user


@pytest.mark.parametrize("how", [by_mention, by_tool])
def test_on_one_node(office, how):
    review(office, how)


@pytest.mark.parametrize("how", [by_mention, by_tool])
def test_on_two_nodes_that_share_no_disk(office, how):
    office.split()
    review(office, how)
    assert Path(saved_files(office.hermes.requests[0].last_user)[0]).is_relative_to(office.laptop.home)


@pytest.mark.parametrize(("how", "victim"), [(by_tool, "laptop"), (by_mention, "desk")])
def test_across_a_kill_of_either_node(office, how, victim):
    office.split()
    node = getattr(office, victim)
    review(office, how, meanwhile=lambda: (node.kill(), node.start()))
