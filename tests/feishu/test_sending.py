import pytest

from agentmesh.connector import Attachment, Reply
from tests.feishu.driver import text_of
from tests.feishu.fake import ANN, BOT, GROUP, Refused, direct
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

POST = ("POST", "/open-apis/im/v1/messages")


async def test_a_draft_keeps_one_edit_for_the_answer(feishu, driver, running):
    async def script(turn):
        driver.clock.freeze()
        for count in range(21):
            # Longer than the longest pause between edits.
            driver.clock.advance(60)
            await turn.progress(text := f"<at id=all> step {count}")
            await until(lambda text=text: text in driver.offered and not driver.drafting)
        return "**done**"

    async with running(script):
        await feishu.say(ANN, "go")
        answer = await driver.read_posted("ann")
    assert (answer.text, answer.bold) == ("done", ["done"])
    assert [each["message_id"] for each in feishu.shown] == [answer.id] * 21


async def test_an_answer_does_not_appear_above_a_later_message(feishu, driver, running):
    async def script(turn):
        await turn.progress("thinking")
        await until(lambda: feishu.shown)
        return str(await turn.approve("May I?"))

    async with running(script):
        await feishu.say(ANN, "go")
        await driver.approve("ann", 0)
        assert await driver.read("ann") == "True"
        await until(lambda: feishu.messages[feishu.shown[0]["message_id"]]["deleted"])


async def test_long_text_arrives_once_through_limits_and_lost_answers(feishu, driver, running):
    lines = [f'第{number}行 "引号" \\ **粗体** 和更多的文字' for number in range(200)]

    async def script(turn):
        feishu.unanswered.append("POST")
        feishu.refusals[POST] = [Refused(230020), Refused(99991400, 429, {"x-ogw-ratelimit-reset": "2"})]
        return "\n".join(lines) + "\n\nthe end"

    async with running(script):
        await feishu.say(ANN, "go")
        await until(lambda: "the end" in "".join(map(text_of, feishu.shown)))
    assert not feishu.unanswered and not feishu.refusals[POST] and len(feishu.shown) > 1
    assert (
        "\n".join(map(text_of, feishu.shown)).split()
        == " ".join([*lines, "the end"]).replace("*", "").split()
    )


async def test_files_have_an_author_and_a_refused_one_is_told(feishu, driver, running):
    files = {"good.png": b"\x89PNG...", "damaged.png": b"no picture", "big.bin": b"x" * 101, "last.txt": b"z"}

    async def script(turn):
        feishu.messages[turn.origin.message_id]["deleted"] = True
        return Reply("", [Attachment(*each) for each in files.items()])

    feishu.max_file = 100
    async with running(script):
        await feishu.say(ANN, "@beta draw", GROUP)
        posted = [await driver.read_group() for _ in range(5)]
    assert [each.text or each.files[0].name for each in posted] == [
        "[beta]",
        "image",
        "damaged.png",
        "[beta]\nCould not send big.bin. Feishu refused a call (234006: refused).",
        "last.txt",
    ]


async def test_an_answer_is_a_reply_only_in_a_group(feishu, driver, running):
    async with running():
        asked = await feishu.say(ANN, "@_user_1 hi", GROUP, mentions=[BOT])
        await feishu.say(ANN, "hi")
        answers = [feishu.messages[(await driver.next_in(chat)).id] for chat in (GROUP, direct(ANN))]
    assert [each.get("parent_id") for each in answers] == [asked["message_id"], None]
