import logging
import time

import anyio
import pytest

from agentmesh.connector import Approval, Inbound, Origin
from agentmesh.kit.bots.choices import Choices
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Chat:
    def __init__(self, tasks):
        self.tasks, self.choices, self.told, self.verdicts, self.scopes = tasks, Choices(), [], {}, {}
        self.choices.connect(self.tell, tasks, logging.getLogger(__name__))

    async def tell(self, notice):
        self.told.append(notice.text)

    async def ask(self, what):
        async def asking():
            origin = Origin(peer="ann", group="g")
            approval = Approval(id=what, agent="alpha", chain="c", origin=origin, question=what)
            with anyio.CancelScope() as self.scopes[what]:
                self.verdicts[what] = await self.choices.ask(approval)

        self.tasks.start_soon(asking)
        return await until(lambda: next((text for text in self.told if what in text), None))

    def say(self, text, **fields):
        return self.choices.take(Inbound(text=text, **{"peer": "ann", "group": "g"} | fields))


@pytest.fixture
async def chat():
    async with anyio.create_task_group() as tasks:
        yield Chat(tasks)
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("text", "verdict"),
    [("1", True), ("@bot ２。", False), (" 3) ", "always"), ("Yes!", True), ("deny", False)],
)
async def test_an_answer_as_people_type_it(chat, text, verdict):
    assert (await chat.ask("wipe")).endswith("1. Allow\n2. Deny\n3. Always, in this session")
    assert chat.say(text)
    assert await until(lambda: chat.verdicts) == {"wipe": verdict}


async def test_only_the_askers_fresh_answer_in_that_place_counts(chat):
    await chat.ask("wipe")
    for other in (
        {"peer": "bob"},
        {"group": None},
        {"thread": "t"},
        {"bot": True},
        {"sent": time.time() - 60},
    ):
        assert not chat.say("1", **other)
    assert not any(map(chat.say, ["4", "1 more thing", "yes, but wait", "/stop"]))
    assert not chat.say("1", quoted="beta asks: Which colour?\n1. red")
    assert chat.say("1", quoted=chat.told[0])


async def test_a_repeat_answers_no_later_approval(chat):
    await chat.ask("wipe")
    assert chat.say("1", id="m")
    await until(lambda: chat.verdicts)
    await chat.ask("burn")
    assert chat.say("1", id="m") and chat.say("2", id="n")
    await until(lambda: "burn" in chat.verdicts)
    assert chat.verdicts == {"wipe": True, "burn": False}


async def test_two_at_once_have_their_own_numbers(chat):
    await chat.ask("wipe")
    assert "4. Allow" in await chat.ask("burn")
    assert not chat.say("yes") and chat.say("4") and chat.say("2")
    await until(lambda: len(chat.verdicts) == 2)
    assert chat.verdicts == {"wipe": False, "burn": True}
    assert "1. Allow" in await chat.ask("sink")


async def test_a_late_answer_allows_nothing_new(chat):
    await chat.ask("wipe")
    chat.scopes["wipe"].cancel()
    await until(lambda: "is closed" in chat.told[-1])
    await chat.ask("burn")
    assert not chat.say("1") and not chat.say("yes") and chat.say("5")


async def test_two_bots_in_a_group_leave_each_other_their_answers(chat):
    other = Chat(chat.tasks)
    other.choices.overhear(await chat.ask("wipe"), "g", None)
    chat.choices.overhear(await other.ask("burn"), "g", None)
    assert not chat.say("yes") and not other.say("yes")
    assert chat.say("5") and other.say("5") and chat.say("1") and other.say("1")
    await until(lambda: chat.verdicts and other.verdicts)
    assert chat.verdicts | other.verdicts == {"wipe": True, "burn": False}
    assert not chat.say("5") and not other.say("1")


async def test_a_number_that_two_bots_offered_at_once_allows_nothing(chat):
    chat.choices.overhear(await chat.ask("wipe"), "g", None)
    assert chat.say("1") and chat.say("1")
    await anyio.wait_all_tasks_blocked()
    assert chat.verdicts == {}
