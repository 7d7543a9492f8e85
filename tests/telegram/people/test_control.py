"""People stop, correct and continue work from the chat."""

import anyio
import pytest

from agentmesh.agents import oversight
from agentmesh.connector import Kind
from tests.telegram.fake_world import ANN, BOB
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Workers:
    """Agents that work until they are let go."""

    def __init__(self, scene):
        self.done, self.stopped = anyio.Event(), []
        scene.alpha = scene.beta = self.work

    async def work(self, turn):
        try:
            await self.done.wait()
        except anyio.get_cancelled_exc_class():
            self.stopped.append(turn.agent)
            raise
        return f"{turn.agent} finished"


@pytest.mark.parametrize("kind", ["group", "supergroup"])
async def test_each_ones_stop_ends_only_their_own_work(scene, telegram, kind):
    group, workers = telegram.group(scene.alpha_bot, scene.beta_bot, type=kind), Workers(scene)
    async with scene.running(group, beta_bot=True):
        group.say(ANN, "@alpha_bot work")
        group.say(BOB, "@beta_bot work")
        await until(lambda: len(scene.turns) == 2)
        group.say(ANN, "/stop")
        # Only now has each bot seen the /stop, which must not count a second time.
        await until(lambda: workers.stopped and not any(bot.queue for bot in group.bots))
        group.say(ANN, "@alpha_bot work again")
        await until(lambda: len(scene.turns) == 3)
        assert workers.stopped == ["alpha"]
        group.say(BOB, "/stop")
        await until(lambda: len(workers.stopped) == 2 and not any(bot.queue for bot in group.bots))
        workers.done.set()
        for bot in group.bots:
            texts = await scene.settled(group, bot)
    assert workers.stopped == ["alpha", "beta"]
    assert sorted(texts) == [*["Stopped on request (cancelled)."] * 2, "alpha finished"]


@pytest.mark.parametrize("command", ["/stop alpha", "/stop@beta_bot @Alpha_Bot"])
async def test_stop_with_a_name_stops_that_agent(scene, telegram, command):
    group, workers = telegram.group(scene.alpha_bot, scene.beta_bot, type="group"), Workers(scene)
    async with scene.running(group, beta_bot=True):
        group.say(ANN, "@alpha_bot work")
        group.say(ANN, "@beta_bot work")
        await until(lambda: len(scene.turns) == 2)
        group.say(BOB, command)
        await until(lambda: workers.stopped and not any(bot.queue for bot in group.bots))
        workers.done.set()
        for bot in group.bots:
            texts = await scene.settled(group, bot)
    assert sorted(texts) == ["Stopped by Bob (cancelled).", "beta finished"]


async def test_a_message_that_waits_is_told_so_and_a_correction_does_not_wait(scene, monkeypatch):
    monkeypatch.setattr(oversight, "_LONG_TURN", 0)
    monkeypatch.setattr(oversight, "_CHECK_EVERY", 0.2)

    async def alpha(turn):
        if turn.text == "write a poem" and not turn.corrections:
            await anyio.sleep_forever()
        return f"{turn.text.splitlines()[0]}: {', '.join(turn.corrections) or 'done'}"

    scene.alpha = alpha
    async with scene.running():
        scene.direct.say(ANN, "/steer too early")
        scene.direct.say(ANN, "write a poem")
        await until(lambda: scene.turns)
        scene.direct.say(ANN, "then a song")
        await until(lambda: len(scene.direct.texts) == 2)
        scene.direct.say(ANN, "/steer@alpha_bot in French")
        await until(lambda: len(scene.direct.texts) == 5)
        nothing, waits, *rest = await scene.settled()
    assert nothing == "Nothing of yours is running here, so there is nothing to steer."
    assert waits.startswith("alpha is still busy")
    assert "/steer" in waits
    assert sorted(rest) == [
        "The correction goes to the running work.",
        "then a song: done",
        "write a poem: in French",
    ]


async def test_a_limit_shows_the_draft_and_only_its_owner_can_continue(scene, telegram):
    group = telegram.group(scene.alpha_bot)

    async def writer(turn):
        number = len(scene.heard("alpha"))
        return "The final text." if number == 3 else f"@beta review draft {number}: the owl hunts at night"

    async def reviewer(turn):
        return "LGTM"

    scene.alpha, scene.beta, scene.mesh_options["max_hops"] = writer, reviewer, 4
    async with scene.running(group, options={"mirror": False}):
        group.say(ANN, "@alpha_bot write about owls")
        (notice,) = await until(lambda: [text for text in group.texts if "/continue" in text])
        group.say(BOB, "/continue")
        group.say(ANN, "/continue")
        await until(lambda: "The final text." in group.texts)
        group.say(ANN, "/continue")
        texts = await scene.settled(group)
    assert "draft 2: the owl hunts at night" in notice
    assert len([text for text in texts if "nothing to continue" in text]) == 2
    assert len(scene.heard("alpha")) == 3


async def test_a_follow_up_needs_no_mention_from_the_one_who_was_answered(scene, telegram):
    group = telegram.group(scene.alpha_bot, scene.beta_bot, type="group")
    async with scene.running(group, beta_bot=True, options={"follow_up": "2m"}):
        group.say(ANN, "@beta_bot hello")
        await until(lambda: group.texts)
        group.say(BOB, "lunch?")
        group.say(ANN, "and more")
        for bot in group.bots:
            await scene.settled(group, bot)
    assert (scene.heard("alpha"), scene.heard("beta")) == ([], ["@beta_bot hello", "and more"])


async def test_a_fresh_session_never_sees_the_result_of_an_earlier_task(scene):
    workers = Workers(scene)

    async def alpha(turn):
        return "@beta look it up" if turn.kind == Kind.REQUEST else "alpha saw the result"

    scene.alpha = alpha
    async with scene.running(options={"mirror": False}):
        scene.direct.say(ANN, "go")
        await until(lambda: scene.heard("beta"))
        scene.direct.say(ANN, "/new")
        await until(lambda: scene.direct.texts)
        workers.done.set()
        await until(lambda: len(scene.direct.texts) == 2)
        texts = await scene.settled()
    assert texts == ["The next message starts a fresh session.", "[beta]\nbeta finished"]
    assert scene.heard("alpha") == ["go"]
