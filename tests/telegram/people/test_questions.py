"""An agent asks, and a person answers with a button or in words."""

import pytest

from agentmesh.channels.desks import Desks
from tests.servers import free_port
from tests.telegram.fake_world import ANN, BOB, STRANGER
from tests.waiting import until

pytestmark = pytest.mark.anyio

CLOSED = "That question is closed, or is not yours to answer."
ASKED = "alpha asks: Which colour?\n1. red\n2. blue"


async def painter(turn):
    return f"painted {await turn.ask_user('Which colour?', ['red', 'blue'])}"


async def with_buttons(chat, count=1):
    await until(lambda: sum(bool(post.buttons) for post in chat.answers) >= count)
    return [post for post in chat.answers if post.buttons]


def toasts(telegram):
    return [call.get("text") for call in telegram.called("answerCallbackQuery")]


async def test_only_the_first_press_of_the_asker_counts(scene, telegram):
    scene.alpha, forum = painter, telegram.group(scene.alpha_bot)
    topic = forum.topic(ANN)
    async with scene.running(forum):
        forum.say(ANN, "@alpha_bot paint it", thread=topic)
        (question,) = await with_buttons(forum)
        for presser in (STRANGER, BOB):
            forum.press(presser, question, "red")
        await until(lambda: CLOSED in forum.texts)
        assert list(question.buttons) == ["red", "blue"]
        for label in ("blue", "red"):
            forum.press(ANN, question, label)
        await until(lambda: "painted blue" in forum.texts and not question.buttons)
        await until(lambda: len(toasts(telegram)) == 4)
        texts = await scene.settled(forum, thread=topic)
    assert sorted(texts) == [CLOSED, CLOSED, f"{ASKED}\n\nAnswered: blue", "painted blue"]
    assert {post.thread for post in forum.answers} == {topic}
    assert list(filter(None, toasts(telegram))) == ["Only the person who asked can answer this."]
    assert len(scene.turns) == 1


@pytest.mark.parametrize("mode", ["polling", "webhook"])
async def test_a_button_still_works_after_a_restart(scene, telegram, mode):
    address, scene.alpha = f"127.0.0.1:{free_port()}", painter
    scene.mesh_options["shutdown_grace"] = 0
    keys = {"webhook_url": f"http://{address}", "webhook_listen": address} if mode == "webhook" else {}
    async with scene.running():
        scene.direct.say(ANN, "paint it")
        (question,) = await with_buttons(scene.direct)
        await until(lambda: not scene.alpha_bot.queue)
    scene.direct.press(ANN, question, "blue")
    async with scene.running(**keys):
        if keys:
            await until(lambda: scene.alpha_bot.webhook)
            assert await telegram.flush_webhook(scene.alpha_bot) == 200
        await until(lambda: not question.buttons)
        assert await scene.settled() == [f"{ASKED}\n\nAnswered: blue", "painted blue"]
    assert len({turn.chain for turn in scene.turns}) == 1


async def test_words_answer_too_and_a_press_behind_them_is_late(scene):
    scene.alpha = painter
    async with scene.running():
        scene.direct.say(ANN, "paint it")
        (question,) = await with_buttons(scene.direct)
        scene.direct.say(ANN, "green, please")
        scene.direct.press(ANN, question, "blue")
        assert sorted(await scene.settled()) == [CLOSED, ASKED, "painted green, please"]


async def test_a_question_and_its_options_stay_text(scene):
    text = "*Ask* @beta about <b>[this](https://example.org)</b>? " + "x" * 4020
    options = ["/stop", "@beta **go**", "é" * 200]

    async def alpha(turn):
        return f"option {options.index(await turn.ask_user(text, options))}"

    scene.alpha = alpha
    async with scene.running():
        scene.direct.say(ANN, "go")
        (last,) = await with_buttons(scene.direct)
        assert list(last.buttons) == ["1. /stop", "2. @beta **go**", f"3. {'é' * 40}…"]
        scene.direct.press(ANN, last, "1. /stop")
        await until(lambda: not last.buttons)
        *shown, answer = await scene.settled()
    assert answer == "option 0"
    assert "".join(text.split()) in "".join("".join(shown).split())
    sent = scene.telegram.called("sendMessage")
    assert not any("entities" in call for call in sent)
    assert scene.heard("beta") == []


@pytest.mark.parametrize("kind", ["group", "supergroup"])
async def test_a_reply_answers_the_question_that_it_replies_to_and_only_once(scene, telegram, kind):
    group = telegram.group(scene.alpha_bot, scene.beta_bot, type=kind)

    async def asker(turn):
        await until(lambda: turn.agent == "alpha" or group.answers)
        return f"{turn.agent} got {await turn.ask_user('How many?')}"

    scene.alpha = scene.beta = asker
    async with scene.running(group, beta_bot=True):
        group.say(ANN, "@alpha_bot @beta_bot count")
        await until(lambda: len(group.answers) == 2)
        newer = group.answers[1]
        group.say(ANN, "two", reply_to=newer)
        await until(lambda: "beta got two" in group.texts)
        group.say(ANN, "no, three", reply_to=newer)
        await until(lambda: CLOSED in group.texts)
        group.say(BOB, "nine")
        group.say(ANN, "one")
        await until(lambda: "alpha got one" in group.texts)
        for bot in group.bots:
            texts = await scene.settled(group, bot)
    assert texts[2:] == ["beta got two", CLOSED, "alpha got one"]
    assert len(scene.turns) == 2


async def test_a_bot_that_hears_an_answer_late_does_not_take_it_for_the_next_question(
    scene, telegram, monkeypatch
):
    group, note = telegram.group(scene.alpha_bot, scene.beta_bot, type="group"), Desks._note

    def without_news_of_answers(self, key, desk):
        if not desk.answers:
            note(self, key, desk)

    monkeypatch.setattr(Desks, "_note", without_news_of_answers)
    scene.alpha = scene.beta = painter
    scene.mesh_options["shutdown_grace"] = 0
    async with scene.running(group, beta_bot=True):
        group.say(ANN, "@alpha_bot @beta_bot paint")
        await with_buttons(group, 2)
        group.say(ANN, "red")
        late = scene.beta_bot.queue.pop()
        await until(lambda: "painted red" in group.texts)
        monkeypatch.setattr(Desks, "_note", note)
        scene.beta_bot.queue.append(late)
        await until(lambda: not scene.beta_bot.queue)
        group.say(ANN, "blue")
        await until(lambda: len(group.texts) >= 4)
    assert group.texts[2:] == ["painted red", "painted blue"]


async def test_always_holds_for_that_kind_of_action_in_that_session(scene):
    async def alpha(turn):
        return f"{turn.text}: {await turn.approve(f'May I {turn.text}?', kind=turn.text.split()[0])}"

    async def ask(text, press=None):
        scene.direct.say(ANN, text)
        if press:
            (question,) = await with_buttons(scene.direct)
            scene.direct.press(ANN, question, press)
            await until(lambda: not question.buttons)
        return (await scene.settled())[-1]

    scene.alpha = alpha
    async with scene.running():
        assert await ask("edit a", "Always, in this session") == "edit a: True"
        assert await ask("edit b") == "edit b: True"
        assert await ask("delete a", "Deny") == "delete a: False"
        await ask("/new")
        assert await ask("edit c", "Deny") == "edit c: False"
    assert scene.direct.texts[0] == (
        'alpha asks for approval:\nMay I edit a?\n\n"Always" covers: edit\n\n'
        "Allowed for the rest of this session."
    )


async def test_an_approval_outlives_the_bots_connection(scene, telegram):
    async def alpha(turn):
        return str(await turn.approve("May I?"))

    def nonsense(call):
        if call.method == "getUpdates" and len(telegram.called("getMe")) == 1:
            call.result = None

    scene.alpha = alpha
    async with scene.running():
        scene.direct.say(ANN, "go")
        (question,) = await with_buttons(scene.direct)
        telegram.after.append(nonsense)
        await until(lambda: len(telegram.called("getMe")) == 2)
        scene.direct.press(ANN, question, "Allow")
        await until(lambda: "True" in scene.direct.texts and not question.buttons)
