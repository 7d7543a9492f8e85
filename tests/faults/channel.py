"""A channel whose chat service is the record. Like a bot's, it offers a message until that is confirmed."""

import os
from pathlib import Path

import anyio
import attrs

from agentmesh.connector import ChannelConnector, Inbound
from tests.faults.record import Record, note

# The service has the message, and its answer is on the way back.
ROUND_TRIP = 0.03


@attrs.define
class Chat(ChannelConnector):
    async def listen(self, inbox):
        note("listening")
        record = Record(os.environ["FAULTS_RECORD"])
        unconfirmed = {}
        while True:
            for line in record.news():
                if line.what == "said":
                    unconfirmed[line.peer, line.n] = line
                elif line.what == "accepted":
                    unconfirmed.pop((line.peer, line.n), None)
            if said := next(iter(unconfirmed.values()), None):
                chain = await inbox.submit(Inbound(text=said.text, peer=said.peer, id=said.n))
                note("accepted", peer=said.peer, n=said.n, chain=chain)
            else:
                await anyio.sleep(0.05)

    async def send(self, message):
        note(
            "shown",
            id=message.id,
            chain=message.chain,
            peer=message.origin.peer,
            n=int(message.origin.message_id),
            kind=message.kind,
            reason=message.reason,
            text=message.text,
        )
        await anyio.sleep(ROUND_TRIP)


def install(folder):
    """Gives a command that runs in this folder the type ``recorded-chat``."""
    package = Path(folder, "recorded_chat-0.dist-info")
    package.mkdir(exist_ok=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: recorded-chat\nVersion: 0\n")
    (package / "entry_points.txt").write_text(f"[agentmesh.connectors]\nrecorded-chat = {__name__}:Chat\n")
