"""What the dashboard's tests in a browser share."""

import json

import anyio

from agentmesh import AgentError, Mesh, Reply
from agentmesh.cli.dashboard import link
from agentmesh.testing import TestChannel
from tests.real.browser import PATIENCE
from tests.serve.scene import acting_token
from tests.waiting import until

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


class Office(Mesh):
    """Five agents. ``lead`` hands over to whom its message names, and ``flaky`` fails while ``is_broken``."""

    def __init__(self, **settings):
        super().__init__(shutdown_grace=0, http={"listen": "127.0.0.1:0"}, **settings)
        self.is_broken, self.go_on, self.chat = True, anyio.Event(), TestChannel()
        self.add("family", self.chat, agent="planner")
        self.agent("echo")(lambda turn: Reply(turn.text, turn.attachments))

        @self.agent("lead")
        async def lead(turn):
            return f"@{turn.text}" if turn.kind == "request" else "All done."

        @self.agent("slow")
        async def slow(turn):
            await self.go_on.wait()
            return "At last."

        @self.agent("flaky")
        async def flaky(turn):
            if self.is_broken:
                raise AgentError("out of quota")
            return f"Mended, with {len(turn.attachments)} file."

        @self.agent("planner")
        async def planner(turn):
            return f"Booked: {await turn.ask_user('Which day suits you?', ['Monday', 'Friday'])}"

    async def run_many(self, count, text="filler"):
        async def lane(number):
            for _ in range(number, count, 10):
                await self.ask("echo", text, peer=f"p{number}")

        async with anyio.create_task_group() as tasks:
            for number in range(10):
                tasks.start_soon(lane, number)


async def watch(page, mesh, chain=""):
    await page.open(link(mesh._node.url, acting_token(mesh._node)) + (chain and f"&chain={chain}"))
    await page.sees("#state", "Live")


def row(chain):
    return f'#chains [data-key="{chain}"] a'


async def listed(page):
    return await page.evaluate("[...chains.children].map(row => row.dataset.key)")


async def lists(page, *chains):
    async def is_so():
        return await listed(page) == list(chains)

    await until(is_so, PATIENCE)


async def choose(page, name, value):
    """Headless Chromium opens no menu for a select."""
    await page.evaluate(
        f"{{ const field = filters.elements.{name}; field.value = {json.dumps(value)};"
        "field.dispatchEvent(new Event('input', {bubbles: true})) }"
    )
