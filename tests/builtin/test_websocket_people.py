"""Questions, approvals and the chat commands, through a real WebSocket client."""

import secrets
from types import SimpleNamespace

import anyio
import pytest

from agentmesh import Mesh
from agentmesh.agents import oversight
from agentmesh.builtin.websocket import WebSocket
from tests.builtin.test_websocket import TOKEN, Host, dial
from tests.waiting import until

pytestmark = pytest.mark.anyio

CLOSED = "That question is closed, or is not yours to answer."


@pytest.fixture(scope="module")
async def shared(nats_url):
    mesh = Mesh(nats=nats_url, name=f"people-{secrets.token_hex(4)}", max_hops=2, shutdown_grace=0)
    world = SimpleNamespace(mesh=mesh, channel=WebSocket(listen="127.0.0.1:0", token=TOKEN), host=Host())

    @mesh.agent("worker", concurrency=16)
    async def worker(turn):
        world.turns.append(turn)
        match turn.text.split():
            case _ if turn.corrections:
                return f"now {turn.corrections[-1]}"
            case ["ask"]:
                return f"got {await turn.ask_user('<b>Which?</b>', ['red', '*blue*'])}"
            case ["approve", kind, seconds]:
                return str(await turn.approve("May I?", kind=kind, timeout=float(seconds)))
            case ["hang"]:
                await anyio.sleep_forever()
            case ["share"]:
                return "The first verse is fine.\n@host review the second"
            case ["delegate"]:
                return "@host review the draft"
        return f"heard {turn.text}"

    async def review(turn):
        return "Cut the second verse." if "draft" in turn.text else None

    world.host.script = review
    mesh.add("host", world.host)
    mesh.add("web", world.channel, agent="worker")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(oversight, "_CHECK_EVERY", 0.2)
        async with mesh:
            yield world


@pytest.fixture
async def world(shared):
    shared.turns, shared.user = [], secrets.token_hex(4)
    shared.url = f"{shared.channel.url}?userId={shared.user}"
    return shared


@pytest.mark.parametrize(
    ("fields", "heard"), [({"option": 1}, "*blue*"), ({"text": "/stop"}, "/stop"), ({"text": "1"}, "red")]
)
async def test_an_answer_frame_answers_once(world, fields, heard):
    async with dial(world.url) as line:
        notice = await line.ask(text="ask", sessionId="s")
        assert (notice["kind"], notice["reason"]) == ("notice", "question")
        id = notice["question"].pop("id")
        assert notice["question"] == {"from": "worker", "text": "<b>Which?</b>", "options": ["red", "*blue*"]}
        assert (await line.ask("answer", question=id, sessionId="s", **fields))["text"] == f"got {heard}"
        assert (await line.ask("answer", question=id, sessionId="s", **fields))["text"] == CLOSED
    assert len(world.turns) == 1


async def test_a_client_that_knows_only_messages_can_answer_after_reconnecting(world):
    async with dial(world.url) as line:
        assert (await line.ask(text="ask"))["text"] == "worker asks: <b>Which?</b>\n1. red\n2. *blue*"
    async with dial(world.url) as line:
        assert (await line.ask(text="green"))["text"] == "got green"
    assert len(world.turns) == 1


async def test_no_stranger_bot_or_agent_can_answer_and_a_bad_answer_leaves_the_question_open(world):
    async with dial(world.url) as line, dial(world.channel.url, token=world.host.token) as agent:
        id = (await line.ask(text="ask"))["question"]["id"]
        for claim in ({"userId": "mallory"}, {"bot": True}, {"question": "unknown"}):
            assert (await line.ask("answer", **{"question": id, "text": "red"} | claim))["text"] == CLOSED
        assert (await agent.ask("answer", question=id, userId=world.user, option=0))["code"] == "not_allowed"
        for bad in ({}, {"option": 0, "text": "red"}, {"option": -1}, {"option": "0"}, {"text": " "}):
            assert (await line.ask("answer", question=id, **bad))["code"] == "bad_frame"
        assert (await line.ask("answer", option=0))["code"] == "bad_frame"
        assert "no such option" in (await line.ask("answer", question=id, option=2))["text"]
        assert (await line.ask("answer", question=id, option=1))["text"] == "got *blue*"
        assert (await line.ask(text="ask", bot=True, sessionId="bots"))["text"] == "got None"
    assert len(world.turns) == 2


async def test_always_covers_one_kind_and_a_closed_approval_is_told(world):
    async with dial(f"{world.url}&features=approvals,withdrawals") as line:
        asked = await line.ask(text="approve rm 9000")
        assert (asked["always"], asked["timeout"]) == ("rm", 3600)
        assert (await line.ask("approve", id=asked["id"], always=True))["text"] == "False"
        asked = await line.ask(text="approve rm 9000")
        assert (await line.ask("approve", id=asked["id"], allow=True, always=True))["text"] == "True"
        assert (await line.ask("approve", id=asked["id"], allow=False))["code"] == "closed"
        assert (await line.ask(text="approve rm 9000"))["text"] == "True"
        asked = await line.ask(text="approve curl 9000")
        await line.send(text="/stop")
        assert {"type": "withdrawn", "id": asked["id"]} in [await line.read(), await line.read()]


async def test_a_message_that_waits_is_told_and_steer_corrects_the_work_before_it(world, monkeypatch):
    monkeypatch.setattr(oversight, "_LONG_TURN", 0)
    async with dial(world.url) as line:
        assert "nothing to steer" in (await line.ask(text="/steer left"))["text"]
        await line.send(text="hang")
        await until(lambda: world.turns)
        assert (await line.ask(text="next"))["reason"] == "queued"
        assert "worker has worked for" in (await line.ask(text="/status"))["text"]
        await line.send(text="/steer right")
        texts = {(await line.read())["text"] for _ in range(3)}
        assert texts == {"The correction goes to the running work.", "now right", "heard next"}
        assert (await line.ask(text="/usage"))["kind"] == "notice"


@pytest.mark.parametrize(("features", "kind"), [("", "reply"), ("progress", "progress")])
async def test_only_a_client_that_asks_for_progress_gets_interim_words_before_its_reply(
    world, features, kind
):
    async with dial(f"{world.url}&features={features}") as line:
        frame = await line.ask(text="share")
        while frame["type"] != "message" or frame["kind"] == "notice":
            frame = await line.read()
        assert frame["kind"] == kind and "The first verse is fine." in frame["text"]


async def test_continue_goes_on_once(world):
    async with dial(world.url) as line:
        await line.send(text="delegate")
        assert [(await line.read()).get("reason") for _ in range(2)] == ["max_hops", None]
        await line.send(text="/continue")
        assert "heard Cut the second verse." in {(await line.read())["text"] for _ in range(2)}
        assert "nothing to continue" in (await line.ask(text="/continue"))["text"]
