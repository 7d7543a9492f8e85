import logging
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest

from agentmesh.connector import Kind, Origin, Outbound, Progress
from agentmesh.kit.bots.previews import Previews
from agentmesh.kit.pacing import Clock
from agentmesh.kit.styled import Room
from tests.waiting import until

pytestmark = pytest.mark.anyio

ANN = Origin(peer="ann")


class Chat:
    """An editor, and the store of its bot."""

    def __init__(self):
        self.drafts, self.values = {}, {}

    def takes_drafts(self, origin):
        return True

    has_spare = takes_drafts

    async def show_draft(self, progress, text, posted):
        self.drafts[progress.agent] = text.text
        return progress.agent

    async def remove(self, origin, posted):
        del self.drafts[posted]

    async def get(self, key):
        return self.values.get(key)

    async def put(self, key, value, expires=False):
        self.values[key] = value

    @asynccontextmanager
    async def running(self):
        async with anyio.create_task_group() as tasks:
            context = SimpleNamespace(store=self, log=logging.getLogger("test"))
            previews = Previews(self, Room(length=100), context, tasks, Clock())
            await previews.clean_up()
            yield previews
            tasks.cancel_scope.cancel()


def text(agent, words):
    return Progress(kind="text", agent=agent, turn=agent, chain="c", origin=ANN, text=words)


def message(sender, kind):
    return Outbound(id="m", chain="c", kind=kind, sender=sender, text="done", origin=ANN)


async def test_a_reply_takes_its_own_draft_and_the_next_start_removes_the_other():
    chat = Chat()
    async with chat.running() as previews:
        for agent in ("alpha", "beta"):
            previews.show(text(agent, "so far"))
            await until(lambda agent=agent: agent in chat.drafts)
        assert await previews.take(message("alpha", Kind.TASK)) is None
        assert await previews.take(message("alpha", Kind.REPLY)) == "alpha"
        previews.show(text("alpha", "too late"))
        await anyio.wait_all_tasks_blocked()
    async with chat.running():
        await until(lambda: "beta" not in chat.drafts)
    assert chat.drafts == {"alpha": "so far"}
