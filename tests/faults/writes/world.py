"""One life of a node, with its user. After a kill the next life goes on from the record."""

from functools import partial

import anyio
import attrs

from agentmesh import Attachment, BusError, Mesh, UsageError
from agentmesh.agents import oversight
from agentmesh.bus.mail import lock
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.mail.reader import Reader
from agentmesh.bus.nats import streams
from agentmesh.bus.records import files
from agentmesh.connector import ChannelConnector, ChannelTraits, Inbound
from agentmesh.node import janitor, node
from tests.waiting import until

TERM = 1.0
PATIENCE = 60


def hurry():
    """Shortens what a recovery waits for, and lengthens what a busy machine could overrun."""
    start_afresh = Reader._start_afresh

    def with_short_term(reader, **keywords):
        reader._term, reader._heartbeat = TERM, TERM / lock.BEATS_IN_A_TERM
        start_afresh(reader, **keywords)

    Reader._start_afresh = with_short_term
    for module, name, value in [
        # So the first failure of a request is a BusError.
        (streams, "PATIENCE", -1),
        (files, "PATIENCE", -1),
        (streams, "_TIMEOUT", PATIENCE),
        (lock, "_TIME_TO_SPEAK_UP", PATIENCE),
        (oversight, "_CHECK_EVERY", 1),
        (janitor, "_TIDY_EVERY", 1),
        # Only a slow run would come to the ledger's writes. tests/spending cuts off each of them.
        (node, "_ACCOUNTS_EVERY", 3600),
    ]:
        assert hasattr(module, name), name
        setattr(module, name, value)


class Chat(ChannelConnector):
    """A channel whose chat is the record."""

    traits = ChannelTraits(files=True)

    def __init__(self, record):
        self._record = record
        self.inbox = None

    async def listen(self, inbox):
        self.inbox = inbox
        await anyio.sleep_forever()

    async def send(self, message):
        said = [message.kind, message.sender, message.reason, message.text, contents(message.attachments)]
        self._record.add("shown", id=message.id, answers=message.origin.message_id, said=said)


class World:
    """A mesh, and a user who repeats whatever was not confirmed, as a chat platform does."""

    def __init__(self, record, tripwire, url, name):
        self.record = record
        self._tripwire = tripwire
        self.mesh = Mesh(nats=url, name=name, max_hops=4, max_turns=4)
        self._chat = Chat(record)
        self.mesh.add("chat", self._chat, agent="front", mirror=True)
        self._absent = []

    @property
    def bus(self):
        return self.mesh._services.bus

    def agent(self, name, handler, *, absent=False, **options):
        """No node runs one that is ``absent``."""

        async def recorded(turn):
            # After a kill, a turn can begin before the mesh has quite started.
            await until(lambda: self.mesh._connected, PATIENCE)
            chain = await self.chain_of(turn)
            is_over = bool(chain) and turn.first_id not in chain.open and not chain.stopped
            id = f"{turn.first_id}, corrected" if turn.corrections else turn.id
            self.record.add("turn", agent=name, id=id, is_over=is_over)
            return await handler(self, turn)

        self.mesh.agent(name, **options)(recorded)
        if absent:
            agents = self.mesh._config.agents
            agents[name] = attrs.evolve(agents[name], connector=None)
            self._absent.append(Owner("agent", name))

    async def chain_of(self, turn):
        entry, _ = await insist(self.bus.chains.head, turn.chain)
        return entry and entry.chain

    async def play(self, scenario, leave):
        """``leave`` may end the process, which is cheaper than to stop the mesh."""
        async with self.mesh:
            for owner in self._absent:
                await self.bus.mailboxes.ensure_consumer(owner, TERM)
            await until(lambda: self._chat.inbox, PATIENCE)
            await scenario(self)
            await self.settle()
            self.record.add("played")
            await self.say("next")
            results = await self.settle()
            self.record.add("ended", results=[summary(result) for result in results])
            leave()

    def arm(self):
        """The writes from here on are those of the scenario."""
        self._tripwire.armed = True

    async def say(self, text, *files):
        attachments = [Attachment(name, name.encode()) for name in files]
        message = Inbound(text=text, peer="ann", id=text, attachments=attachments)
        return await self.once(text, partial(self._chat.inbox.submit, message))

    async def send(self, text):
        return await self.once(text, partial(self.mesh.send, "front", text, id=text))

    async def ask(self, text):
        """With no id, so the message stands for its chain. Only its event tells which chain that was."""

        def note(event):
            if event.type == "message" and event.text == text:
                self.record.add("asked", chain=event.chain)

        async def ask():
            for line in self.record.lines("asked"):
                try:
                    return (await self.mesh.result(line.chain)).chain
                except UsageError:
                    continue
            return (await self.mesh.ask("front", text)).chain

        self.mesh.on_event(note)
        return await self.once(text, ask)

    async def once(self, step, act):
        if not self.record.lines("confirmed", step=step):
            self.record.add("confirmed", step=step, returned=await insist(act))
        return self.record.lines("confirmed", step=step)[0].returned

    async def until(self, what, **fields):
        await until(lambda: self.record.lines(what, **fields), PATIENCE)

    async def settle(self):
        """Waits until every chain has ended, and no turn, mail or lock is left. Returns the results."""
        results = [await insist(partial(self.mesh.result, c, timeout=PATIENCE)) for c in self._chains()]
        for result in results:
            assert result.status != "timeout", f"a chain never ended: {summary(result)}"
        with anyio.move_on_after(PATIENCE):
            pause = 0.05
            while await insist(self._left_open):
                await anyio.sleep(pause := min(pause * 2, TERM))
            return results
        raise AssertionError(f"left open: {await insist(self._left_open)}")

    async def _left_open(self):
        if turns := self.mesh._node.status().turns:
            return turns
        # In one request, so that work which moves from an agent to the chat is seen in one or the other.
        page = await self.bus.streams.api(f"CONSUMER.LIST.{self.bus.layout.mail.name}")
        absent = [owner.consumer for owner in self._absent]
        mail = [
            c
            for c in page["consumers"]
            if c["name"] not in absent and c["num_pending"] + c["num_ack_pending"]
        ]
        return mail or [cursor async for _, cursor in self.bus.mailboxes.cursors.items() if cursor.holder]

    async def until_trimmed(self):
        async def is_empty():
            return not (await insist(self.bus.streams.state, self.bus.layout.mail))["messages"]

        await until(is_empty, PATIENCE)

    def _chains(self):
        return [line.returned for line in self.record.lines("confirmed") if isinstance(line.returned, str)]


async def insist(act, *arguments):
    while True:
        try:
            return await act(*arguments)
        except BusError:
            await anyio.sleep(0.05)


def contents(attachments):
    return {file.name: file.data.decode() for file in attachments}


def summary(result):
    """All of a result but its ids and times."""
    return {
        "status": result.status,
        "reason": result.reason,
        "text": result.text,
        # The rerun after a kill takes a correction in for no further turn.
        "turns": result.turns in (1, 2) if result.text.startswith("corrected") else result.turns,
        "files": contents(result.attachments),
        "transcript": [
            [m.kind, m.sender, m.recipient, m.text, m.hops_left, m.reason, m.files] for m in result.transcript
        ],
    }
