import logging
from itertools import pairwise

import anyio
import httpx
import pytest

from agentmesh.connector import Attachment, Reply, Unavailable
from agentmesh_slack.api import EDIT, Api
from tests.slack.driver import is_draft
from tests.slack.fake import ANN, BOB, GROUP, STRANGER, Refused, direct
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_a_draft_grows_in_one_message_and_gives_way_to_the_answer(slack, scene, driver, running):
    async def alpha(turn):
        for text in ("<!channel> one", "<!channel> one two"):
            await turn.progress(text)
            await until(lambda: f"{text} …" in driver.drafts("ann"))  # noqa: B023
        return "done"

    scene.alpha = alpha
    async with running():
        await scene.say("go")
        assert await scene.read() == "done"
        await until(lambda: not any(map(is_draft, slack.messages[direct(ANN)])))
    assert len({each["ts"] for each in slack.shown if is_draft(each)}) == 1


async def test_posts_keep_a_second_apart_and_wait_as_long_as_asked(slack, scene, clock, running):
    times = []

    async def alpha(turn):
        return "word " * 2000

    async def count(method, arguments):
        if method == "chat.postMessage":
            times.append(clock.now())
            if len(times) == 2:
                raise Refused("ratelimited", 429)

    scene.alpha, slack.before = alpha, count
    async with running():
        await scene.say("go")
        assert " ".join(await scene.rest()).split() == ["word"] * 2000
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert min(gaps) >= 1 and gaps[1] >= 2


async def test_a_post_whose_fate_is_unknown_is_sent_only_once_more(slack, scene, running):
    async def lose_the_answer(method, arguments):
        if arguments.get("text") == "heard this":
            raise Refused("internal_error")

    slack.after = lose_the_answer
    async with running():
        await scene.say("this")
        assert await scene.rest() == ["heard this"] * 2


async def test_a_call_before_a_post_is_not_taken_for_the_post(slack, scene, running):
    failures = []

    async def fail_twice(method, arguments):
        if method == "conversations.open" and arguments["users"] == STRANGER and len(failures) < 2:
            failures.append(method)
            raise Refused("internal_error")

    async def alpha(turn):
        await turn.tools.call("post", {"to": f"app:{STRANGER}", "text": "news"})

    slack.before, scene.alpha = fail_twice, alpha
    async with running():
        await scene.say("tell them")
        (post,) = await until(lambda: scene.driver.posts(direct(STRANGER)))
    assert (post["text"], len(failures)) == ("news", 2)


async def test_a_draft_does_not_wait_out_the_pause_of_another_chats(slack, clock):
    async def refuse(method, arguments):
        raise Refused("ratelimited", 429)

    async def edit(person):
        with pytest.raises(Unavailable):
            await api.try_briefly(EDIT, channel=direct(person))

    slack.before = refuse
    clock.freeze()
    async with httpx.AsyncClient(trust_env=False) as client:
        api = Api(client, f"{slack.url}/api", slack.token, clock, logging.getLogger("test"))
        with anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(edit, ANN)
                tasks.start_soon(edit, BOB)
    assert len(slack.calls) == 1


async def test_with_few_scopes_the_name_opens_the_message_and_a_file_is_excused(slack, scene, running):
    async def beta(turn):
        return Reply("here", [Attachment("a.txt", b"a")])

    scene.beta = beta
    slack.scopes -= {"chat:write.customize", "files:write", "users:read"}
    async with running():
        await scene.say("@beta send it")
        assert await scene.read() == "[beta]\nhere"
        excuse = await scene.read()
    assert excuse.startswith("[beta]\nCould not send") and "Add the scope files:write" in excuse


async def test_buttons_in_a_thread_are_the_askers_and_give_way_to_the_verdict(slack, scene, driver, running):
    async def alpha(turn):
        return f"{await turn.approve('Tell <!channel>?')} {await turn.ask_user('Which?', ['<!here>', 'b'])}"

    def verdicts():
        blocks = (block for each in slack.messages[GROUP] for block in each.get("blocks", ())[1:])
        return [block["elements"][0]["text"] for block in blocks]

    scene.alpha = alpha
    async with running():
        thread = await driver.open_thread()
        await driver.say_in_group("ann", "go", thread=thread)
        await driver.read_group()
        await slack.press(BOB, driver.last_question(GROUP), 1)
        await until(lambda: slack.whispers == [(BOB, "Only the person who asked can answer this.")])
        for _ in range(2):
            await slack.press(ANN, driver.last_question(GROUP), 0)
            posted = await driver.read_group()
        assert (posted.text, posted.thread) == ("True <!here>", thread)
        await until(lambda: verdicts() == ["Allowed.", "Answered: &lt;!here&gt;"])
