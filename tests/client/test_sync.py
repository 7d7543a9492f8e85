"""The client with no ``await``."""

import inspect
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentmesh
from agentmesh import Client, NotRunning, Result, UnknownAgent, UsageError, sync
from tests.scripted import echo, script


@pytest.fixture
def held():
    yield (held := threading.Event())
    held.set()


@pytest.fixture
def client(mesh, nats_url, mesh_name, held):
    """Of a mesh that runs in another thread."""
    script(mesh, "echo", echo)
    mesh.agent("asker")(lambda turn: f"{turn.ask_user('Which?')} {turn.approve('May I?')}")
    mesh.agent("held")(lambda turn: str(held.wait()))
    mesh.agent("cheat")(lambda turn: client.ask("echo", "outside my chain").text)
    with sync.connect(mesh), agentmesh.sync.connect(nats=nats_url, name=mesh_name) as client:
        yield client


def test_it_has_every_method_of_the_client(client):
    assert {name for name in dir(Client) if not name.startswith("_")} <= set(dir(client))
    assert not any(inspect.iscoroutinefunction(member) for member in vars(sync.Client).values())


def test_threads_share_it(client):
    with ThreadPoolExecutor(16) as pool:
        texts = list(pool.map(lambda n: client.ask("echo", str(n), peer=n).text, range(48)))
    assert texts == [str(n) for n in range(48)]
    assert (len(client.sessions("echo")), client.failed.list(), client.agents[0].name) == (48, [], "echo")


def test_a_callback_is_a_plain_function_that_may_call_the_client(client):
    result = client.ask(
        "asker", "go", on_question=lambda q: client.ask("echo", q.text).text, on_approval=lambda _: True
    )
    assert result.text == "Which? True"


def test_streams_are_plain_iterators_that_may_be_left(client):
    *_, result = client.stream("echo", "hi")
    assert isinstance(result, Result) and list(client.follow(result.chain))[-1] == result
    assert next(client.events(chain=result.chain)).text == "hi"
    with pytest.raises(UnknownAgent):
        list(client.stream("nobody", "hi"))


def test_closing_ends_the_calls_that_wait(client):
    heard = threading.Event()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.ask, "held", "go", id=1, on_message=lambda _: heard.set())
        assert heard.wait(60)
        client.close()
        with pytest.raises(UsageError, match="closed during this call"):
            waiting.result(60)
    with pytest.raises(UsageError, match="is closed"):
        client.status()


def test_a_turn_cant_leave_its_limits_through_it(client):
    assert "use turn.ask" in client.ask("cheat", "go").notices[0].text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_it_says_so_and_does_not_hang(client):
    def child():
        with pytest.raises(UsageError, match="fork"):
            client.status()

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(60)
    assert (process.exitcode, client.ask("echo", "still").text) == (0, "still")


def test_with_no_mesh_it_says_so_and_leaves_no_thread(tmp_path):
    (tmp_path / "mesh.toml").write_text("")
    before = set(threading.enumerate())
    with pytest.raises(NotRunning):
        sync.connect(tmp_path / "mesh.toml")
    assert set(threading.enumerate()) <= before


def test_run_can_be_called_again(mesh):
    script(mesh, "echo", echo)
    assert [mesh.run("echo", text).text for text in ("one", "two")] == ["one", "two"]
