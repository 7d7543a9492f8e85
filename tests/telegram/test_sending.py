import anyio
import pytest

from agentmesh.connector import AgentError, Attachment, Reply
from tests.telegram.fake import BadGateway, HangUp
from tests.telegram.fake_rules import Rejected, bad_request, covered
from tests.telegram.fake_world import ANN, BOB, STRANGER
from tests.waiting import until

pytestmark = pytest.mark.anyio

THREE_CHUNKS = "\n\n".join(letter * 3000 for letter in "abc")


def answering(answer):
    async def agent(turn):
        return answer

    return agent


def second_chunk(parameters):
    return parameters["text"].startswith("b")


async def ask(scene, answer):
    scene.alpha = answering(answer)
    async with scene.running():
        scene.direct.say(ANN, "go")
        return await scene.settled()


async def test_a_long_code_block_is_two_messages_of_code(scene):
    code = "\n".join(f"    line_{number:04} = <x> * 2 & 1" for number in range(220))
    assert len(code) > 6000
    texts = await ask(scene, f"```python\n{code}\n```")
    assert len(texts) == 2
    assert "\n".join(texts) == code
    for post in scene.direct.answers[:2]:
        (entity,) = post.fields["entities"]
        assert (entity["type"], entity["language"], covered(post.text, entity)) == (
            "pre",
            "python",
            post.text,
        )


@pytest.mark.parametrize("lost", [1, 99])
async def test_a_chunk_whose_answer_is_lost_is_posted_at_most_once_more(scene, telegram, lost):
    telegram.fail("sendMessage", HangUp(), after=True, when=second_chunk, times=lost)
    assert [text[0] for text in await ask(scene, THREE_CHUNKS)] == ["a", "b", "b", "c"]
    assert len(scene.turns) == 1


async def test_an_outage_uses_up_no_try_and_repeats_no_chunk(scene, telegram):
    def outage(call):
        if call.method == "sendMessage" and second_chunk(call.parameters):
            telegram.before.remove(outage)
            telegram.fail("getMe", HangUp())
            raise HangUp

    telegram.before.append(outage)
    assert [text[0] for text in await ask(scene, THREE_CHUNKS)] == ["a", "b", "c"]


async def test_a_429_after_a_lost_answer_does_not_set_the_message_aside(scene, telegram):
    scene.alpha = answering("late")
    async with scene.running():
        telegram.fail("sendMessage", HangUp())
        telegram.fail("getMe", Rejected(429, "Too Many Requests: retry after 1"))
        scene.direct.say(ANN, "go")
        assert await scene.settled() == ["late"]


async def test_delivery_resumes_at_the_same_chunk_after_a_restart(scene, telegram):
    scene.alpha = answering(THREE_CHUNKS)
    telegram.fail("sendMessage", BadGateway(), when=second_chunk, times=99)
    async with scene.running():
        scene.direct.say(ANN, "go")
        await until(lambda: len(telegram.called("sendMessage")) > 1)
    telegram.before.clear()
    async with scene.running():
        assert [text[0] for text in await scene.settled()] == ["a", "b", "c"]
    assert len(scene.turns) == 1


async def test_a_429_pauses_its_chat_and_no_other(scene, telegram, caplog):
    bobs = telegram.direct(BOB, scene.alpha_bot)
    telegram.fail("sendMessage", Rejected(429, "Too Many Requests: retry after 150", retry_after=150))
    telegram.clock.freeze()
    async with scene.running():
        # Plain words would wait for forwards, and so for the clock.
        scene.direct.say(ANN, "/one")
        await until(lambda: "pause of 150 s" in caplog.text)
        refused = len(telegram.calls)
        telegram.clock.advance(149)
        scene.direct.say(ANN, "/two")
        await until(lambda: len(scene.turns) == 2)
        bobs.say(BOB, "/three")
        await until(lambda: bobs.texts)
        assert [c for c in telegram.calls[refused:] if c.parameters.get("chat_id") == ANN["id"]] == []
        telegram.clock.thaw()
        assert await scene.settled() == ["alpha heard /one", "alpha heard /two"]


async def test_a_busy_group_stays_within_its_limit(scene, telegram):
    group = telegram.group(scene.alpha_bot)
    scene.alpha = answering(Reply("files", [Attachment(f"{n}.txt", b"x") for n in range(24)]))
    async with scene.running(group):
        group.say(ANN, "@alpha_bot go")
        assert len(await scene.settled(group)) == 25
    assert telegram.refusals == []


async def test_formatting_that_is_refused_goes_plain_with_its_addresses(scene, telegram):
    refusal = bad_request("entity URL 'x' is invalid: Wrong HTTP URL")
    telegram.fail("sendMessage", refusal, when=lambda parameters: "entities" in parameters)
    assert await ask(scene, "**see** [this](https://example.org)") == ["see this (https://example.org)"]


async def test_a_message_that_is_refused_for_good_blocks_none_after_it(scene, telegram, caplog):
    telegram.fail("sendMessage", Rejected(403, "Forbidden: bot was blocked by the user"))
    assert await ask(scene, "unwanted") == []
    assert "bot was blocked by the user" in caplog.text


async def test_a_notice_is_not_read_as_markdown(scene):
    async def alpha(turn):
        raise AgentError("no match for *.py or [a](https://example.org)")

    scene.alpha = alpha
    async with scene.running():
        scene.direct.say(ANN, "go")
        (notice,) = await scene.settled()
    assert "*.py or [a](https://example.org)" in notice


async def test_files_go_as_photos_where_they_can(scene, telegram):
    files = [("a.png", b"\x89PNG"), ("odd.png", b"text"), ("报告.txt", b"\r\n\x00"), ("none.txt", b"")]
    await ask(scene, Reply("here", [Attachment(*file) for file in files]))
    assert [call["photo"] for call in telegram.called("sendPhoto")] == files[:2]
    assert [call["document"] for call in telegram.called("sendDocument")] == files[1:3]
    assert "(none.txt is empty)" in scene.direct.texts
    assert telegram.refusals.pop() == "Bad Request: IMAGE_PROCESS_FAILED"


async def test_the_chat_is_told_of_a_refused_file_which_is_kept(scene, telegram, caplog):
    telegram.fail("sendDocument", bad_request("not enough rights to send documents to the chat"))
    _, told = await ask(scene, Reply("here", [Attachment("a.pdf", b"a")]))
    assert told.startswith("Could not send a.pdf.")
    assert "not enough rights" in told
    assert "set aside" in caplog.text


async def test_a_file_that_is_too_large_is_named_and_the_next_still_goes(scene, telegram, caplog):
    too_large = Rejected(413, "Request Entity Too Large")
    telegram.fail("sendDocument", too_large, when=lambda call: call["document"].name == "film.mov")
    files = [Attachment("film.mov", bytes(200_000)), Attachment("b.pdf", b"b")]
    _, told, _ = await ask(scene, Reply("here", files))
    assert (
        told == "Could not send film.mov. It is too large (0.2 MB): Telegram lets a bot send at most 50 MB."
    )
    assert scene.direct.answers[2].fields["document"]["file_name"] == "b.pdf"
    assert "set aside" in caplog.text


async def test_a_files_name_stays_a_name(scene, telegram):
    name = "../x/@beta_bot\n*a*.txt"
    telegram.fail("sendDocument", bad_request("not enough rights"))
    empty, unsent = await ask(scene, Reply("", [Attachment(name, b""), Attachment(name, b"a")]))
    assert empty == "(_beta_bot *a*.txt is empty)"
    assert unsent.startswith("Could not send _beta_bot *a*.txt. ")
    assert telegram.called("sendDocument")[0]["document"].name == "@beta_bot *a*.txt"
    assert not any("entities" in post.fields for post in scene.direct.answers)


async def test_a_huge_answer_is_its_beginning_and_a_file(scene, telegram):
    answer = "word " * 30_000 + "end"
    beginning, _ = await ask(scene, answer)
    assert answer.startswith(beginning)
    assert telegram.called("sendDocument")[0]["document"].data.decode() == answer


async def test_a_direct_chat_sees_typing_and_drafts_and_a_group_only_typing(scene, telegram):
    group = telegram.group(scene.alpha_bot)

    def shown(method, chat):
        return [call for call in telegram.called(method) if call["chat_id"] == chat.id]

    async def alpha(turn):
        await until(lambda: shown("sendChatAction", group if turn.origin.group else scene.direct))
        await turn.progress("**So** far")
        await until(lambda: shown("sendMessageDraft", scene.direct))
        return "**So** far, so good"

    scene.alpha = alpha
    async with scene.running(group):
        group.say(ANN, "@alpha_bot go")
        scene.direct.say(ANN, "go")
        assert await scene.settled() == await scene.settled(group) == ["So far, so good"]
    (draft,) = telegram.called("sendMessageDraft")
    assert (draft["text"], draft["entities"]) == ("So far", [{"type": "bold", "offset": 0, "length": 2}])


@pytest.mark.parametrize(("button", "outcome"), [("Allow", "Allowed."), ("Deny", "Denied.")])
async def test_only_the_asker_can_press_an_approval_button(scene, telegram, caplog, button, outcome):
    async def alpha(turn):
        return str(await turn.approve("Run `rm *.tmp`?"))

    scene.alpha, group = alpha, telegram.group(scene.alpha_bot)
    async with scene.running(group):
        group.say(ANN, "@alpha_bot tidy up")
        (question,) = await until(lambda: group.answers)
        for presser in (STRANGER, BOB):
            group.press(presser, question, "Deny" if button == "Allow" else "Allow")
        for label in (button, "Allow"):
            group.press(ANN, question, label)
        await until(lambda: "reply_markup" not in question.fields)
        await until(lambda: len(telegram.called("answerCallbackQuery")) == 4)
        texts = await scene.settled(group)
    assert texts == [f"alpha asks for approval:\nRun `rm *.tmp`?\n\n{outcome}", str(button == "Allow")]
    assert "Ignored user 666" in caplog.text


async def test_a_long_question_is_shown_whole_and_closed_by_a_stop(scene):
    words = [f"word{number}" for number in range(600)]

    async def alpha(turn):
        await turn.approve(" ".join(words))
        await anyio.sleep_forever()

    scene.alpha = alpha
    async with scene.running():
        scene.direct.say(ANN, "go")
        (question,) = await until(lambda: [p for p in scene.direct.answers if "reply_markup" in p.fields])
        assert set(words) <= set(" ".join(scene.direct.texts).split())
        scene.direct.say(ANN, "/stop")
        await until(lambda: "reply_markup" not in question.fields)
    assert question.text.endswith("Not answered in time.")
