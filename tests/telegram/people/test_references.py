"""What a message refers to reaches the agent with it: forwards, files, and the time of its sending."""

import pytest

from agentmesh.connector import Attachment, Reply
from tests.telegram.fake_api import Methods
from tests.telegram.fake_world import ANN, BOB
from tests.waiting import until

pytestmark = pytest.mark.anyio

ORIGINS = {
    "Bob": {"type": "user", "sender_user": BOB},
    "Cy": {"type": "hidden_user", "sender_user_name": "Cy"},
    "News (Di)": {"type": "channel", "chat": {"id": -5, "title": "News"}, "author_signature": "Di"},
    "Club": {"type": "chat", "sender_chat": {"id": -6, "title": "Club"}},
}


def files(turn):
    return [(file.name, file.data) for file in turn.attachments]


@pytest.mark.parametrize("comment_first", [True, False])
@pytest.mark.parametrize("where", ["direct", "group"])
async def test_forwards_and_their_comment_are_one_turn_that_names_each_author(
    scene, telegram, comment_first, where
):
    group = telegram.group(scene.alpha_bot)
    chat = group if where == "group" else scene.direct
    forwards = [{"text": f"It shuts at {n}.", "forward_origin": o} for n, o in enumerate(ORIGINS.values())]
    forwards[0] = {"photo": telegram.photo(b"sign"), "caption": forwards[0].pop("text"), **forwards[0]}
    comment = [{"text": "@alpha_bot Is this true?"}]
    later = comment + forwards if comment_first else forwards + comment

    def the_rest_comes_with_the_next_poll(call):
        if call.method == "getUpdates" and call.result:
            telegram.before.append(send_the_rest)

    def send_the_rest(call):
        while later and call.method == "getUpdates":
            chat.say(ANN, **later.pop(0))

    telegram.after.append(the_rest_comes_with_the_next_poll)
    async with scene.running(group):
        chat.say(ANN, **later.pop(0))
        await until(lambda: scene.turns)
        await scene.settled(chat)
    (turn,) = scene.turns
    assert turn.text.startswith("@alpha_bot Is this true?")
    for number, author in enumerate(ORIGINS):
        assert f"> Forwarded from {author}:\n> It shuts at {number}." in turn.text
    assert [file.data for file in turn.attachments] == [b"sign"]


async def test_a_reply_to_the_bots_file_brings_that_file(scene):
    async def alpha(turn):
        return Reply("", [Attachment("report.pdf", b"long")]) if turn.text == "report" else "done"

    scene.alpha = alpha
    async with scene.running():
        scene.direct.say(ANN, "report")
        (sent,) = await until(lambda: scene.direct.answers)
        scene.direct.say(ANN, "Shorten this", reply_to=sent)
        await scene.settled()
    assert scene.turns[1].text == "Shorten this\n\n> [report.pdf]"
    assert files(scene.turns[1]) == [("report.pdf", b"long")]


async def test_a_request_in_a_group_brings_the_files_that_its_sender_has_just_sent(scene, telegram):
    group = telegram.group(scene.alpha_bot)

    def send(person, name):
        group.say(person, document=telegram.file(name.encode(), file_name=name))

    async with scene.running(group):
        send(ANN, "old.pdf")
        telegram.date += 600
        send(ANN, "notes.pdf")
        send(BOB, "bobs.pdf")
        for text in ("/status", "one moment", "@alpha_bot summarise that file", "@alpha_bot thanks"):
            group.say(ANN, text)
        await scene.settled(group)
    assert [files(turn) for turn in scene.turns] == [[("notes.pdf", b"notes.pdf")], []]
    assert len(telegram.called("getFile")) == 1


async def test_a_message_that_arrives_late_says_when_it_was_sent(scene, telegram):
    scene.direct.say(ANN, "Call me in ten minutes", date=telegram.date - 20 * 3600 - 5)
    async with scene.running():
        scene.direct.say(ANN, "Hello", date=telegram.date + 3600)
        await scene.settled()
    late, fresh = scene.turns
    assert "This message was sent 20 h" in late.prompt
    assert "was sent" not in fresh.prompt


async def test_a_self_hosted_server_gives_its_own_files_by_path_and_no_others(
    scene, telegram, tmp_path, monkeypatch
):
    telegram.local_dir, private, get_file = tmp_path, tmp_path / "private.txt", Methods.getFile
    folder = tmp_path / scene.alpha_bot.token
    # Telegram's own server would not hand this over.
    large = telegram.file(b"film", file_name="film.mov", file_size=21 * 2**20)
    private.write_text("not for agents")
    folder.mkdir()
    (folder / "link").symlink_to(private)
    paths = [private, folder / "link", folder / ".." / private.name, folder, folder / "gone"]
    odd = {telegram.file(b"x")["file_id"]: str(path) for path in paths}

    async def with_odd_paths(self, file_id):
        return {"file_path": odd[file_id]} if file_id in odd else await get_file(self, file_id)

    monkeypatch.setattr(Methods, "getFile", with_odd_paths)
    async with scene.running():
        for document in [*({"file_id": id} for id in odd), large]:
            scene.direct.say(ANN, document=document, media_group_id="1")
        (notice,) = await until(lambda: [text for text in scene.direct.texts if text.startswith("file was")])
        await scene.settled()
    (turn,) = scene.turns
    assert files(turn) == [("film.mov", b"film")]
    assert notice.count("not one of this bot's files") == 4
    assert "No such file" in notice
    assert scene.alpha_bot.token not in notice + turn.prompt
