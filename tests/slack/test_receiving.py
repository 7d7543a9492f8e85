import anyio
import pytest

from agentmesh.channels.inbox import ChannelInbox
from agentmesh.connector import COMMANDS, BusError
from tests.slack.driver import words_of
from tests.slack.fake import ANN, BOB, BOT_USER, GROUP, STRANGER, direct
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


def from_ann(slack, text):
    """An event that the history lacks, so that only the socket can bring it."""
    return {"type": "message", "channel": direct(ANN), "user": ANN, "ts": slack.new_ts(), "text": text}


async def test_an_event_is_confirmed_only_once_it_is_stored(slack, scene, running, monkeypatch):
    failures = []

    async def fail(self, message):
        failures.append(message)
        raise BusError("The bus is away.")

    async with running():
        with monkeypatch.context() as patch:
            patch.setattr(ChannelInbox, "submit", fail)
            envelope = await slack.event(from_ann(slack, "keep this"))
            of_no_use = await slack.event({"type": "reaction_added"})
            await until(lambda: len(failures) > 1 and of_no_use in slack.confirmed)
            assert envelope not in slack.confirmed
        await until(lambda: envelope in slack.confirmed)
        assert await scene.rest() == ["heard keep this"]


async def test_a_refresh_opens_the_next_socket_and_still_reads_the_last(slack, scene, running):
    async with running():
        await slack.sockets[0][0].send_json({"type": "disconnect", "reason": "warning"})
        await until(lambda: len(slack.sockets) == 2)
        envelope = await slack.event(from_ann(slack, "late"), on=0)
        await until(lambda: envelope in slack.confirmed)
        await slack.sockets[0][0].close()
        assert await scene.rest() == ["heard late"]
    assert slack.connections == 2


async def test_after_downtime_it_reads_chats_and_threads_once_and_in_order(slack, scene, driver, running):
    await slack.say(ANN, direct(ANN), "before its time")
    async with running():
        old = await driver.open_thread()
        await slack.say(STRANGER, direct(STRANGER), "before I was allowed")
        await scene.say("first")
        assert await scene.rest() == ["heard first"]
    await slack.say(ANN, GROUP, "@alpha one")
    await slack.say(ANN, GROUP, "@alpha in an old thread", thread=old)
    for _ in range(250):
        await slack.say(BOB, GROUP, "has joined", subtype="channel_join")
    await slack.say(ANN, GROUP, "@alpha two")
    await scene.say("meanwhile")
    async with running(allow=[ANN, BOB, STRANGER]):
        assert (await scene.rest())[-1] == "heard meanwhile"
        await until(lambda: len(scene.heard("alpha")) >= 5)
    heard = [(turn.origin.thread, turn.text.split("\n")[0]) for turn in scene.turns if turn.origin.group]
    assert [text for thread, text in heard if not thread] == ["@alpha one", "@alpha two"]
    assert (old, "@alpha in an old thread") in heard and len(scene.heard("alpha")) == 5


async def test_a_thread_learns_its_topic_once_and_people_may_talk_in_it(slack, scene, driver, running):
    async def brief(turn):
        return "done"

    scene.alpha = scene.beta = brief
    async with running():
        topic = await slack.say(BOB, GROUP, "the plan", files=[("plan.txt", b"dig")])
        for text in ("one", "two"):
            await driver.say_in_group("ann", text, thread=topic["ts"])
            await driver.read_group()
        await driver.say_in_group("ann", "@beta hello", mention=False)
        betas = await driver.read_group()
        for text in (f"<@{BOB}> look", "why?"):
            await slack.say(ANN, GROUP, text, thread=betas.id)
        assert (await driver.read_group()).author == "beta"
    one, two, _, why = scene.turns
    assert (one.text, one.attachments[0].data) == ("@mesh_bot one\n\n> Bob: the plan", b"dig")
    assert (two.text, len(two.attachments), len(slack.downloads)) == ("@mesh_bot two", 0, 1)
    assert (why.agent, why.text) == ("beta", "why?\n\n> beta: done")


async def test_one_slash_command_carries_them_all(slack, scene, driver, running):
    async with running():
        for name in COMMANDS:
            await slack.command(ANN, direct(ANN), name)
            assert await scene.read()
        for text, name in (("", "/mesh"), ("what now", "/team"), ("", "/help")):
            await slack.command(ANN, GROUP, text, name)
            assert "/mesh steer" in (await driver.read_group()).text
        for person, channel in ((STRANGER, GROUP), (ANN, "C0ELSEWHERE")):
            envelope = await slack.command(person, channel, "stop all")
            await until(lambda: envelope in slack.confirmed)  # noqa: B023
            assert slack.confirmed[envelope] == {"text": "This bot does not hear you here."}
    assert scene.turns == []


async def test_a_download_holds_up_no_other_chat_and_a_repeat_fetches_nothing(slack, scene, running):
    go_on = anyio.Event()

    async def stall(method, arguments):
        if method == "download":
            await go_on.wait()

    slack.before = stall
    async with running():
        await slack.event(await slack.say(ANN, direct(ANN), "read", files=[("a.txt", b"a")]))
        await until(lambda: slack.downloads)
        assert await scene.rest("bob") == []
        go_on.set()
        assert await scene.rest() == ["heard read"]
    assert len(slack.downloads) == 1


async def test_no_token_leaves_slack_and_a_login_page_is_no_file(slack, scene, driver, running):
    slack.scopes.remove("files:read")
    async with running(), type(slack)().serving() as elsewhere:
        outside = {"id": "F9", "name": "far.txt", "url_private": f"{elsewhere.url}/files-pri/F9"}
        await slack.event(from_ann(slack, "one") | {"files": [outside]})
        await slack.say(ANN, direct(ANN), f"<@{BOT_USER}> two", files=[("near.txt", b"a")])
        await until(lambda: len(driver.posts(direct(ANN))) == 4)
    told = "\n".join(map(words_of, driver.posts(direct(ANN))))
    assert "not on Slack's servers" in told and "lacks the scope files:read" in told
    assert not (elsewhere.downloads or slack.downloads or any(turn.attachments for turn in scene.turns))
