"""A channel whose chat service is a file. Like a bot's, it offers a message until that is confirmed."""

from collections import defaultdict
from pathlib import Path

import anyio
import attrs

from agentmesh import Attachment
from agentmesh.connector import ChannelConnector, ChannelTraits, Inbound
from tests.faults.plan import digest, document
from tests.faults.record import Record, node_record, note

# The service has the message, and its answer is on the way back.
ROUND_TRIP = 0.03


def service_beside(record):
    """What people said, and what of it was confirmed. Apart, so that a standby has less to read."""
    return Record(record.path.with_name("chat.jsonl"))


def say(service, tag, answer=None):
    """A person's message; or their answer to the question that it led to."""
    id, text = (f"{tag.n} answer", answer) if answer else (str(tag.n), str(tag))
    service.add("said", peer=tag.peer, n=tag.n, id=id, text=text, file=tag.job == "file")


@attrs.define
class Chat(ChannelConnector):
    traits = ChannelTraits(files=True)

    async def listen(self, inbox):
        note("listening")
        service, unconfirmed = service_beside(node_record()), {}
        turns = defaultdict(anyio.Lock)

        async def submit(said):
            async with turns[said.peer]:
                files = [Attachment("document.bin", document(said.peer, said.n))] if said.file else []
                chain = await inbox.submit(
                    Inbound(text=said.text, peer=said.peer, id=said.id, attachments=files)
                )
                if said.id == str(said.n):
                    note("accepted", peer=said.peer, n=said.n, chain=chain)
                service.add("confirmed", peer=said.peer, id=said.id)

        async with anyio.create_task_group() as tasks:
            while True:
                while news := service.news():
                    for line in news:
                        if line.what == "said":
                            unconfirmed[line.peer, line.id] = line
                        else:
                            unconfirmed.pop((line.peer, line.id), None)
                    await anyio.lowlevel.checkpoint()
                for said in unconfirmed.values():
                    tasks.start_soon(submit, said)
                unconfirmed.clear()
                await anyio.sleep(0.05)

    async def send(self, message):
        note(
            "shown",
            id=message.id,
            chain=message.chain,
            peer=message.origin.peer,
            n=int(message.origin.message_id.split()[0]),
            kind=message.kind,
            reason=message.reason,
            text=message.text,
            asks=message.question is not None,
            files=[digest(file.data) for file in message.attachments],
        )
        await anyio.sleep(ROUND_TRIP)


def install(folder):
    """Gives a command that runs in this folder the type ``recorded-chat``."""
    package = Path(folder, "recorded_chat-0.dist-info")
    package.mkdir(exist_ok=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: recorded-chat\nVersion: 0\n")
    (package / "entry_points.txt").write_text(f"[agentmesh.connectors]\nrecorded-chat = {__name__}:Chat\n")
