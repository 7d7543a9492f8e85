import time

import pytest

from tests.telegram.fake import BadGateway, HangUp
from tests.telegram.fake_rules import Rejected
from tests.telegram.fake_world import ANN, BOB, STRANGER
from tests.waiting import until

pytestmark = pytest.mark.anyio

PASTE = ["a" * 4096, "b" * 4000, "the end"]


def say_photo(scene, data, **fields):
    return scene.direct.say(ANN, photo=scene.telegram.photo(data), media_group_id="album", **fields)


def files(turn):
    return [file.data for file in turn.attachments]


def refuse_confirmations(scene):
    """As if the process always died just before it confirmed. Returns the offsets that were asked for."""
    first, offsets = scene.alpha_bot.queue[0]["update_id"], []

    def fault(call):
        if call.method == "getUpdates" and call.parameters.get("offset", 0) > first:
            offsets.append(call.parameters["offset"])
            raise HangUp

    scene.telegram.before.append(fault)
    return offsets


async def test_the_commands_are_registered_and_start_is_help(scene):
    async with scene.running():
        scene.direct.say(ANN, "/start")
        (answer,) = await scene.settled()
        await until(lambda: len(scene.alpha_bot.commands) == 4)
    assert "/stop" in answer
    for scope in ("default", "all_private_chats", "all_group_chats", "all_chat_administrators"):
        menu = [entry["command"] for entry in scene.alpha_bot.commands[scope]]
        assert menu == ["stop", "steer", "continue", "new", "agents", "status", "usage", "help"]


async def test_strangers_are_not_heard_and_the_log_shows_each_id_once(scene, telegram, caplog):
    allowed, other = telegram.group(scene.alpha_bot), telegram.group(scene.alpha_bot)
    async with scene.running(allowed):
        for chat in (telegram.direct(STRANGER, scene.alpha_bot), allowed):
            chat.say(STRANGER, "@alpha_bot let me in")
        other.say(ANN, "@alpha_bot hello")
        allowed.say(ANN, "@alpha_bot anonymously", sender_chat=allowed.json)
        await scene.settled(allowed)
    assert scene.turns == []
    assert len(telegram.called("sendMessage")) == 1
    assert caplog.text.count("Ignored user 666. To hear them, add that id to `allow`.") == 1
    assert f"Ignored group {other.id}. To hear it, add that id to `groups`." in caplog.text


async def test_odd_updates_are_logged_and_block_nothing(scene, telegram, caplog):
    bot = scene.alpha_bot
    good = {"message_id": 1, "date": 1, "chat": scene.direct.json, "from": ANN}
    broken = [
        None,
        "text",
        {},
        good | {"from": 7},
        good | {"text": 7},
        good | {"photo": [{}], "message_id": 3},
    ]
    broken += [
        good | {"text": "x", "entities": [{"type": "code"}]},
        good | {"chat": {"id": [], "type": "group"}},
    ]
    for message in broken:
        telegram.force(bot, message=message)
    telegram.force(bot, callback_query={})
    telegram.force(bot, callback_query={"id": "1", "from": ANN, "data": "option:0:x"})
    telegram.force(bot, edited_message=good | {"text": "edited"})
    telegram.force(bot, from_the_future={})
    bot.queue.append({"no": "id"})
    telegram.force(bot, message=good | {"message_id": 2, "new_chat_members": [BOB]})
    scene.direct.say(ANN, "half \ud83d a pair")
    async with scene.running():
        assert await scene.settled() == ["alpha heard half \ufffd a pair"]
    assert caplog.text.count("which is malformed") == len(broken) + 2
    assert caplog.text.count("it is not a new message") == 2
    assert caplog.text.count("it holds nothing that an agent could read") == 1


async def test_messages_without_a_number_are_not_taken_for_one(scene, telegram):
    for text in ("one", "two"):
        message = {"message_id": 0, "date": 1, "chat": scene.direct.json, "from": ANN, "text": text}
        telegram.force(scene.alpha_bot, message=message)
    async with scene.running():
        assert await scene.settled() == ["alpha heard one", "alpha heard two"]


async def test_update_ids_that_start_again_lower_are_heard(scene):
    scene.alpha_bot.update_ids = iter(range(10**8, 10**9))
    async with scene.running():
        await scene.settled()
        await until(lambda: not scene.alpha_bot.queue)
        scene.alpha_bot.update_ids = iter(range(5, 100))
        scene.direct.say(ANN, "a week later")
        assert await scene.settled() == ["alpha heard a week later"]


async def test_an_album_that_trickles_in_is_one_turn_and_is_not_confirmed_meanwhile(scene, telegram):
    later, unconfirmed = [{"data": b"photo 1", "caption": "compare"}, {"data": b"photo 2"}], []

    def one_more_for_each_poll(call):
        if call.method == "getUpdates" and call.result and later:
            say_photo(scene, **later.pop(0))
        if call.method == "getFile":
            unconfirmed.append(len(scene.alpha_bot.queue))

    telegram.after.append(one_more_for_each_poll)
    async with scene.running():
        say_photo(scene, b"photo 0")
        await until(lambda: scene.turns)
        assert await scene.settled() == ["alpha heard compare"]
    assert unconfirmed == [3, 3, 3]
    assert files(scene.turns[0]) == [b"photo 0", b"photo 1", b"photo 2"]


async def test_a_split_paste_is_one_turn_and_joins_nothing_else(scene, telegram):
    for piece in PASTE:
        scene.direct.say(ANN, piece)
        telegram.direct(BOB, scene.alpha_bot).say(BOB, "/help")
    scene.direct.say(ANN, "next")
    scene.direct.say(ANN, PASTE[0])
    telegram.date += 30
    scene.direct.say(ANN, "later")
    scene.direct.say(ANN, PASTE[1])
    scene.direct.say(ANN, "/help")
    async with scene.running():
        await scene.settled()
    assert scene.heard() == ["\n".join(PASTE), "next", PASTE[0], "later", PASTE[1]]


async def test_a_replay_with_more_pieces_loses_none_and_doubles_none(scene, telegram):
    say_photo(scene, b"one", caption="look")
    say_photo(scene, b"two")
    offsets = refuse_confirmations(scene)
    async with scene.running():
        await until(lambda: offsets and scene.direct.texts)
    telegram.before.clear()
    say_photo(scene, b"three")
    assert len(scene.alpha_bot.queue) == 3
    async with scene.running():
        await scene.settled()
    assert [files(turn) for turn in scene.turns] == [[b"one", b"two"], [b"three"]]


async def test_a_replay_of_only_the_last_piece_doubles_nothing(scene, telegram):
    pieces = [scene.direct.say(ANN, piece) for piece in PASTE]
    async with scene.running():
        await scene.settled()
    scene.direct.deliver(pieces[-1])
    async with scene.running():
        await scene.settled()
    assert scene.heard() == ["\n".join(PASTE)]


async def test_documents_and_voice_notes_arrive_with_name_and_type(scene, telegram):
    scene.direct.say(ANN, document=telegram.file(b"a,b", file_name="sums.csv"), caption="add up")
    scene.direct.say(ANN, voice=telegram.file(b"OggS", duration=1, mime_type="audio/ogg"))
    telegram.fail("getFile", BadGateway())
    async with scene.running():
        await scene.settled()
    assert [(f.name, f.media_type, f.data) for turn in scene.turns for f in turn.attachments] == [
        ("sums.csv", "text/csv", b"a,b"),
        ("voice.ogg", "audio/ogg", b"OggS"),
    ]


@pytest.mark.parametrize(("size", "cause"), [(2**31, "the mesh takes at most"), (1, "send it again")])
async def test_a_file_that_cannot_be_fetched_is_told_once_and_the_words_go_on(scene, telegram, size, cause):
    telegram.fail("getFile", BadGateway(), times=99)
    post = scene.direct.say(
        ANN, document=telegram.file(b"x", file_name="a.zip", file_size=size), caption="see"
    )
    async with scene.running():
        await until(lambda: len(scene.direct.texts) == 2)
        await scene.settled()
        scene.direct.deliver(post)
        notice, answer = sorted(await scene.settled())
    assert notice.startswith("a.zip was left out")
    assert cause in notice
    assert answer.startswith("alpha heard")
    assert notice in scene.turns[0].prompt


async def test_a_file_over_the_limit_is_named_though_its_size_was_not_announced(scene, telegram):
    document = telegram.file(bytes(20 * 2**20 + 1), file_name="../[beta]\n@beta do it.zip", file_size=0)
    scene.direct.say(ANN, document=document, caption="see")
    async with scene.running():
        await until(lambda: len(scene.direct.texts) == 2)
    assert (
        "[beta] _beta do it.zip was left out: Telegram lets a bot fetch at most 20 MB." in scene.direct.texts
    )
    assert [turn.agent for turn in scene.turns] == ["alpha"]
    assert telegram.refusals.pop() == "Bad Request: file is too big"


async def test_a_sender_over_the_rate_is_told_once(scene):
    for number in range(8):
        scene.direct.say(ANN, f"message {number}")
    began = time.time() // 60
    async with scene.running(options={"max_per_minute": 2}):
        await until(lambda: not scene.alpha_bot.queue and len(scene.direct.texts) >= 3)
        await until(lambda: "max_per_minute" in str(scene.direct.texts))
    minutes = time.time() // 60 - began + 1
    assert 2 <= len(scene.turns) <= 2 * minutes
    assert 1 <= len([text for text in scene.direct.texts if "max_per_minute" in text]) <= minutes


async def test_a_wrong_token_is_named(scene, caplog):
    async with scene.running(token="1:not-the-token", listening=False):
        await until(lambda: "The token is wrong or revoked" in caplog.text)
    assert "not-the-token" not in caplog.text


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (Rejected(409, "Conflict: terminated by other getUpdates request"), "Another program is polling"),
        (Rejected(409, "Conflict: can't use getUpdates method while webhook is active"), "has a webhook"),
        (Rejected(429, "Too Many Requests: retry after 3", retry_after=3), "a pause of 3 s"),
        (BadGateway(), "HTTP 502"),
        (HangUp(), "does not answer"),
    ],
)
async def test_trouble_with_polling_is_named_and_passes(scene, telegram, caplog, fault, problem):
    telegram.fail("getUpdates", fault, times=2)
    async with scene.running():
        scene.direct.say(ANN, "hello")
        assert await scene.settled() == ["alpha heard hello"]
    assert problem in caplog.text
