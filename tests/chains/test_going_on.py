"""A limit shows the work so far, and a person goes on from there."""

import pytest

from agentmesh import Attachment, Refused, Reply, UsageError
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, gather, script

pytestmark = pytest.mark.anyio

NOTHING_TO_CONTINUE = "No limit has stopped your last work here, so there is nothing to continue."


def review_loop(mesh, rounds, verdict="LGTM"):
    """The writer hands over so many drafts, and then answers with the last."""

    def write(turn):
        if len(writer) > rounds:
            return f"Final: draft {rounds}"
        return f"Draft {len(writer)}: owls hunt at night, and sleep by day.\n\n@reviewer check it"

    writer = script(mesh, "writer", write)
    return writer, script(mesh, "reviewer", verdict)


def is_limit(message):
    return message.reason in ("max_hops", "max_turns")


@pytest.mark.parametrize("verdict", ["LGTM", "Fix the second comma.", "@writer tighten the ending"])
@pytest.mark.parametrize(
    "limit", [{"max_hops": 4}, {"max_hops": 5}, {"max_turns": 4}, {"max_turns": 5}], ids=str
)
async def test_a_writer_and_a_reviewer_show_the_latest_draft_and_continue_finishes(make_mesh, limit, verdict):
    mesh = make_mesh(**limit)
    writer, reviewer = review_loop(mesh, 3, verdict)
    mesh.add("chat", chat := TestChannel(), agent="writer", mirror=False)
    async with mesh:
        chain = await chat.say("write about owls")
        stopped = await mesh.result(chain)
        (notice,) = await chat.wait_for(is_limit)
        assert (stopped.status, stopped.reason) == ("stopped", *limit)
        assert f"Draft {len(writer)}: owls hunt" in notice.text
        assert "/continue" in notice.text.splitlines()[0]
        if verdict.startswith("@"):
            return
        await chat.say("/continue")
        await chat.wait_for(lambda message: message.text == "Final: draft 3")
        assert await mesh.result(chain) == stopped
    assert (len(writer), len(reviewer)) == (4, 3)
    assert writer[-1].request.text == "write about owls"


async def test_the_last_possible_turn_is_told_to_finish(make_mesh):
    writer, reviewer = review_loop(mesh := make_mesh(max_hops=5), 9)
    async with mesh:
        await mesh.ask("writer", "go")
    assert [["last turn" in turn.prompt for turn in turns] for turns in (writer, reviewer)] == [
        [False, False, True],
        [False, True],
    ]


async def test_a_draft_that_is_a_file_comes_with_the_notice(make_mesh):
    mesh = make_mesh(max_hops=2)
    script(mesh, "writer", Reply("@reviewer check it", [Attachment("draft.md", b"owls")]))
    script(mesh, "reviewer", "LGTM")
    mesh.add("chat", chat := TestChannel(), agent="writer", mirror=False)
    async with mesh:
        await chat.say("go")
        (notice,) = await chat.wait_for(is_limit)
    assert [(file.name, file.data) for file in notice.attachments] == [("draft.md", b"owls")]


async def test_going_on_twice_is_one_chain_and_can_be_stopped_and_gone_on_from_again(make_mesh):
    writer, _ = review_loop(mesh := make_mesh(), 2)
    async with mesh:
        result = await mesh.ask("writer", "go", max_turns=2)
        assert f"`agentmesh continue {result.chain}`" in result.notices[0].text
        turns = [result.turns]
        while result.status == "stopped":
            (chain,) = set(await gather(mesh.resume(result.chain), mesh.resume(result.chain)))
            result = await mesh.result(chain)
            turns.append(result.turns)
    assert (result.status, result.text, turns, len(writer)) == ("completed", "Final: draft 2", [2, 2, 1], 3)


async def test_the_answer_of_a_deep_delegate_still_goes_back_through_its_callers(make_mesh):
    mesh = make_mesh(max_turns=3)
    script(mesh, "boss", "@lead do it", lambda turn: f"boss has {turn.text}")
    script(mesh, "lead", "@quick @slow do it", lambda turn: " ".join(turn.text.split()))
    quick, slow = script(mesh, "quick", "one"), script(mesh, "slow", "two")
    async with mesh:
        stopped = await mesh.ask("boss", "go")
        result = await mesh.result(await mesh.resume(stopped.chain))
    assert (stopped.reason, result.text) == ("max_turns", "boss has [quick] one [slow] two")
    assert (len(quick), len(slow)) == (1, 1)


async def test_only_its_own_person_can_continue_and_only_their_last_chain(make_mesh):
    async def meddle(turn):
        with pytest.raises(Refused, match="An agent can't renew"):
            await mesh.resume(turn.text)
        return "/continue"

    writer, _ = review_loop(mesh := make_mesh(max_hops=2), 9)
    script(mesh, "meddler", meddle)
    script(mesh, "echo", echo)
    mesh.add("chat", chat := TestChannel(), mirror=False)
    async with mesh:
        chain = await chat.say("@writer go", group="g")
        await chat.wait_for(is_limit)
        await chat.say("/continue", peer="bob", group="g")
        await chat.say("/continue", bot=True, group="g")
        assert (await mesh.ask("meddler", chain)).text == "/continue"
        await mesh.result(await chat.say("@echo something else", group="g"))
        await chat.say("/continue", group="g")
        refusals = await chat.wait_for(lambda message: message.text == NOTHING_TO_CONTINUE, 2)
    assert ([refusal.origin.peer for refusal in refusals], len(writer)) == (["bob", "ann"], 1)


async def test_a_chain_that_no_limit_stopped_cant_be_continued(mesh):
    script(mesh, "alpha", echo, gate := Gate())
    async with mesh:
        done, cancelled = (await mesh.ask("alpha", "hi")).chain, await mesh.send("alpha", "go")
        await gate.reached()
        await mesh.stop(cancelled)
        for chain in (done, cancelled):
            with pytest.raises(UsageError, match="nothing to continue"):
                await mesh.resume(chain)


@pytest.mark.parametrize(
    ("asked", "turns"), [({"max_hops": 2}, 2), ({"max_turns": 3}, 3), ({"max_turns": 99}, 4)]
)
async def test_a_callers_limits_can_only_lower(make_mesh, asked, turns):
    review_loop(mesh := make_mesh(max_turns=4), 9)
    async with mesh:
        assert (await mesh.ask("writer", "go", **asked)).turns == turns
        assert (await mesh.result(await mesh.send("writer", "go", **asked))).turns == turns


@pytest.mark.parametrize("key", ["max_hops", "max_turns", "max_tokens", "max_cost"])
@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan"), "many", True])
async def test_a_callers_bad_limit_is_refused_by_name(mesh, key, value):
    turns = script(mesh, "alpha", echo)
    async with mesh:
        with pytest.raises(UsageError, match=key):
            await mesh.ask("alpha", "go", **{key: value})
    assert not turns


@pytest.mark.parametrize("way", ["mention", "ask"])
@pytest.mark.parametrize("payer", ["writer", "reviewer"])
async def test_a_long_review_never_hides_a_short_draft(mesh, way, payer):
    async def pay(turn):
        if turn.agent == payer and drafts[-1:] == ["Draft 2."]:
            await turn.spend(cost=1)

    async def write(turn):
        while True:
            await pay(turn)
            drafts.append(f"Draft {len(drafts) + 1}.")
            if way == "mention":
                return f"@reviewer {drafts[-1]}"
            await turn.ask("reviewer", drafts[-1])

    async def review(turn):
        await pay(turn)
        return "It is too short, it lacks a verb, and others have used it before."

    drafts = []
    script(mesh, "writer", write)
    script(mesh, "reviewer", review)
    async with mesh:
        (notice,) = (await mesh.ask("writer", "go", max_cost=1)).notices
    assert "Draft 2." in notice.text and "Draft 1." not in notice.text


async def test_a_draft_that_is_a_file_outlasts_words_about_it(make_mesh):
    mesh = make_mesh(max_hops=4)
    script(mesh, "writer", Reply("@reviewer check it", [Attachment("a.md", b"owls")]), "@reviewer read again")
    script(mesh, "reviewer", "The comma is wrong.", "LGTM")
    async with mesh:
        (notice,) = (await mesh.ask("writer", "go")).notices
    assert notice.files == ("a.md",)
