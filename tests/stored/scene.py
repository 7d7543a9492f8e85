"""Writes a state folder with work under way. Run it once for each new format, and keep the old archives:

python -m tests.stored.scene tests/stored/format-N.tar.gz
python -m tests.stored.scene tests/stored/backup-N.zip
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import anyio

from agentmesh import Attachment, Mesh
from agentmesh.bus.patches import Patch
from agentmesh.connector import ChannelTraits, ConnectorError, Inbound, Unavailable
from agentmesh.testing import TestChannel
from tests.backup.scene import save
from tests.scripted import Gate, script
from tests.waiting import until

#: So that nothing in an archive ever expires.
RETENTION = "36500d"


async def count_turns(turn):
    count = (await turn.memory.get("count") or 0) + 1
    await turn.memory.put("count", count)
    return f"{turn.text.replace('@', '')} {count}"


async def spend_and_ask(turn):
    await turn.spend(input_tokens=100, cost=0.25, model="small")
    return f"{await turn.ask_user('Which?', ['this', 'that'])}, {turn.corrections[0]}"


def add_spender(mesh):
    return script(mesh, "spender", spend_and_ask, daily_cost=1000, question_timeout=RETENTION)


class Unreachable(TestChannel):
    async def send(self, message):
        raise (ConnectorError("Blocked.") if message.origin.peer == "bob" else Unavailable("Away."))


class Inviting(TestChannel):
    traits = ChannelTraits(invitations=True)

    async def inbox(self):
        return await until(lambda: self._inbox)


async def write(state_dir):
    mesh, gate = Mesh(state_dir=state_dir, retention=RETENTION, max_turns=100, shutdown_grace=0), Gate()

    async def ask_and_hang(turn):
        await turn.ask("counter", "asked")
        await gate(turn)

    async def spread(turn):
        for number in range(40):
            await turn.send("hand", str(number))
        return "Sent out."

    script(mesh, "spreader", spread)
    script(mesh, "hand", Gate())
    script(mesh, "counter", count_turns)
    script(mesh, "boss", "@counter @worker count")
    script(mesh, "worker", gate)
    script(mesh, "asker", ask_and_hang)
    add_spender(mesh)
    mesh.add("chat", chat := Unreachable(), agent="counter")
    mesh.add("door", door := Inviting(), agent="counter")
    async with mesh:
        code = await mesh.people.invite("door", name="Gül")
        await (await door.inbox()).redeem(Inbound(text=code, peer="77"))
        await door.wait_for()
        # It expires, and then shows only that its record can be read.
        await mesh.people.invite("door")
        await mesh.ask("counter", "before the reset", peer="ann")
        await mesh.reset(peer="ann")
        chains = {
            "ended": (await mesh.ask("counter", "春", peer="ann", id="order-17")).chain,
            "delegating": await mesh.send("boss", "go", peer="bob"),
            "asking": await mesh.send("asker", "go", peer="cy"),
        }
        await gate.reached(2)
        chains["with a file"] = await mesh.send(
            "worker", "one", peer="bob", attachments=[Attachment("a.txt", b"a")]
        )
        chains["with no record"] = (await mesh.ask("worker", "two", peer="bob", timeout=0)).chain
        for peer in ("ann", "bob"):
            await mesh.result(await chat.say("hello", peer=peer))
        await until(mesh.failed.list)

        async def half_joined():
            return (await mesh.result(chains["delegating"], timeout=0)).turns == 2

        await until(half_joined)
        chains["wide"] = await mesh.send("spreader", "go", peer="di")

        async def spread_out():
            return (await mesh.result(chains["wide"], timeout=0)).interim

        await until(spread_out)
        bus = mesh._services.bus
        last = await bus.streams.last(bus.layout.chains, bus.layout.chains.subject(chains["wide"]))
        assert Patch.is_in(last.data)
        chains["limited"] = (await mesh.ask("boss", "go", peer="ed", max_hops=1)).chain
        chains["guided"] = await mesh.send("spender", "go", peer="flo", questions=True, max_cost=1)
        (first,) = await until(lambda: mesh.questions(chains["guided"]))
        await mesh.steer(chains["guided"], "briefly")

        async def asked_again():
            return await mesh.questions(chains["guided"]) not in ([], [first])

        await until(asked_again)
        token = mesh._services.tokens.issue("boss")
    (state_dir / "scene.json").write_text(json.dumps({"chains": chains, "token": token}))


def anonymous(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


async def write_backup(state_dir, path):
    await write(state_dir)
    (work := state_dir / "workspaces" / "worker").mkdir(parents=True, exist_ok=True)
    (state_dir / "scene.json").rename(work / "scene.json")
    (work / "春 %41.sh").write_text("true")
    (work / "春 %41.sh").chmod(0o750)
    (work / "link").symlink_to("scene.json")
    await save(Mesh(state_dir=state_dir), path)


def write_folder(state_dir, path):
    anyio.run(write, state_dir)
    with tarfile.open(path, "w:gz") as archive:
        for name in ("format", "scene.json", "nats/jetstream"):
            archive.add(state_dir / name, name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if (path := Path(sys.argv[1])).suffix == ".zip":
            anyio.run(write_backup, Path(folder), path)
        else:
            write_folder(Path(folder), path)
