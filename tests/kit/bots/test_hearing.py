import logging
from types import SimpleNamespace

import pytest

from agentmesh.connector import Inbound
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.downloads import File
from tests.kit.bots.clock import SteppingClock

pytestmark = pytest.mark.anyio

COMMANDS = ("/stop", "/STOP all", "@bot /help", "/new@bot", "/steer use\nthe other one")
REQUESTS = ("/help me read this", "/new york", "/stop making these charts", "/report", "see /stop")


@pytest.mark.parametrize("text", [*COMMANDS, *REQUESTS])
async def test_only_what_the_mesh_takes_for_a_command_goes_without_its_files(text):
    submitted = []

    async def submit(inbound):
        submitted.extend(file.data for file in inbound.attachments)

    async def fetch(id):
        return b"data"

    inbox = SimpleNamespace(addressed=lambda inbound: True, submit=submit)
    context = SimpleNamespace(log=logging.getLogger("test"), store=None)
    hearing = Hearing(inbox, context, None, SteppingClock(), platform="Chat", fetch=fetch, tell=None)
    await hearing.submit(Inbound(text=text, peer="ann"), [File("1", "a.pdf")])
    assert submitted == ([b"data"] if text in REQUESTS else [])
