import anyio
import pytest

from agentmesh.connector import Attachment, Reply
from tests.discord.driver import connector_for
from tests.discord.fake import ANN, BOB, MANAGE_WEBHOOKS, Refused
from tests.telegram import fake_world
from tests.telegram.fake import FakeTelegram
from tests.telegram.scene import connector_for as telegram_for
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


def authors(scene, channel):
    answers = scene.driver.answers(channel)
    return [each["author"]["username"] for each in answers if not each["content"].startswith("pong")]


async def test_a_draft_grows_and_gives_way_to_the_answer_or_to_silence(scene, discord, driver):
    async def stream(turn):
        for text in (f"{turn.text} for @everyone", f"{turn.text} for @everyone and <@&1>"):
            await turn.progress(text)
            await until(lambda text=text: text in driver.drafts("ann"))
        return "the answer" if turn.text == "speak" else None

    def standing():
        return [each["content"] for each in discord.messages[scene.direct] if each["author"] != ANN]

    scene.script = stream
    async with scene.running():
        for text in ("speak", "be silent"):
            await discord.say(ANN, scene.direct, text)
        await until(lambda: len(driver.drafts("ann")) == 4 and standing() == ["the answer"])
    assert [method for method, _ in discord.calls].count("PATCH") == 2


async def test_one_webhook_serves_threads_and_restarts_and_is_made_again_if_deleted(scene, discord):
    thread = discord.add_channel(parent=discord.group)
    for channel in (discord.group, thread):
        async with scene.running():
            await discord.say(ANN, channel, "@beta hello")
            await until(lambda channel=channel: scene.texts(channel))
            assert len(discord.webhooks) == 1
            if channel == thread:
                discord.webhooks.clear()
                for text in ("@beta again", "@beta more"):
                    await discord.say(ANN, thread, text)
                await until(lambda: len(scene.texts(thread)) == 3)
    assert scene.texts(thread) == ["heard beta hello", "[beta]\nheard beta again", "heard beta more"]
    assert authors(scene, thread) == ["beta", "Mesh Bot", "beta"]


@pytest.mark.parametrize(("name", "permission"), [("Bea", 0), ("Clyde", MANAGE_WEBHOOKS)])
async def test_without_a_webhook_the_name_opens_the_message_and_takes_replies(
    scene, discord, name, permission
):
    discord.permissions = permission
    async with scene.running(beta={"display_name": name}):
        asked = await discord.say(ANN, discord.group, "@beta hello")
        (answer,) = await until(lambda: scene.driver.answers(discord.group))
        await discord.say(BOB, discord.group, "why?", reply_to=answer)
        await until(lambda: len(scene.texts(discord.group)) == 2)
    assert scene.texts(discord.group)[0] == f"[{name}]\nheard beta hello"
    assert answer["message_reference"]["message_id"] == asked["id"]
    assert [turn.agent for turn in scene.turns] == ["beta", "beta"]
    assert discord.calls.count(("GET", f"channels/{discord.group}/webhooks")) == 1


async def test_a_post_whose_answer_is_lost_appears_once(scene, discord):
    async def lose(method, path):
        if method == "POST" and path.endswith("messages"):
            discord.after = None
            raise Refused(502, 0, "Bad Gateway")

    discord.after = lose
    async with scene.running():
        await discord.say(ANN, scene.direct, "once")
        assert await scene.settled() == ["heard once"]
    assert discord.calls.count(("POST", f"channels/{scene.direct}/messages")) == 3


async def test_a_call_before_a_post_is_not_taken_for_the_post(scene, discord):
    async def fail_twice(method, path):
        if path.endswith("webhooks") and discord.calls.count(("GET", path)) <= 2:
            raise Refused(502, 0, "Bad Gateway")

    discord.before = fail_twice
    async with scene.running():
        await discord.say(ANN, discord.group, "@beta hello")
        assert await until(lambda: scene.texts(discord.group)) == ["heard beta hello"]


async def test_a_file_that_is_too_large_is_named_and_the_next_one_sent(scene, discord):
    async def send(turn):
        return Reply("", [Attachment("big.bin", bytes(101)), Attachment("small.txt", b"x")])

    scene.script, discord.max_file_bytes = send, 100
    async with scene.running():
        await discord.say(ANN, scene.direct, "send them")
        excuse, _ = await scene.settled()
    assert excuse.startswith("Could not send big.bin. The file is too large for this chat: Discord takes 10")
    assert [name for name, *_ in discord.files.values()] == ["small.txt"]


async def test_only_the_asker_can_press_and_the_buttons_then_go(scene, discord):
    async def ask(turn):
        return str(await turn.approve("Tell @everyone?"))

    scene.script = ask
    async with scene.running():
        await discord.say(ANN, discord.group, "@alpha go")
        (question,) = await until(lambda: scene.driver.answers(discord.group))
        bobs = await discord.press(BOB, question, 0)
        await until(lambda: discord.callbacks)
        await discord.press(ANN, question, 1)
        closed = discord.messages[discord.group][1]
        await until(lambda: "False" in scene.texts(discord.group) and not closed["components"])
    assert discord.callbacks[bobs]["data"]["content"] == "Only the person who asked can answer this."
    assert closed["content"].endswith("Denied.")


async def test_a_chain_posts_to_another_platform_and_an_identity_joins_them(
    discord, driver, clock, make_mesh
):
    mesh = make_mesh(identities={"ann": ["telegram:42", f"discord:{ANN['id']}"]}, session="per-peer")
    sessions, place = [], f"team:{discord.group}"

    @mesh.agent("alpha", may_post=[place])
    async def alpha(turn):
        sessions.append(turn.session_key)
        if turn.origin.channel == "telegram":
            await turn.tools.call("post", {"to": place, "text": "news from Telegram"})

    async with FakeTelegram().serving() as telegram:
        bot = telegram.bot("alpha_bot")
        mesh.add("family", telegram_for(telegram, bot), agent="alpha")
        mesh.add("team", connector_for(discord, clock), agent="alpha")
        async with mesh:
            await driver.say("ann", "hello", 1)
            await until(lambda: sessions)
            telegram.direct(fake_world.ANN, bot).say(fake_world.ANN, "tell the team")
            with anyio.fail_after(30):
                assert (await driver.read_group()).text == "news from Telegram"
    assert sessions[0] == sessions[1]
