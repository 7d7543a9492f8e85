"""A message that is posted again is shown once, and one that is offered again is no first try."""

import secrets

import attrs
import pytest

from agentmesh.bus.mail.mailboxes import chat_mailbox
from agentmesh.connector import ConnectorError, Unavailable
from agentmesh.testing import TestChannel
from tests.scripted import echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Fickle(TestChannel):
    def __init__(self):
        super().__init__()
        self.errors, self.tries = [], []

    async def send(self, message):
        self.tries.append(message.first_try)
        if self.errors:
            raise self.errors.pop()
        await super().send(message)


async def exchange(channel, text):
    chain = await channel.say(text)
    await channel.wait_for(lambda message: message.text == text)
    return chain


@pytest.mark.parametrize("by_older_node", [False, True])
async def test_recovery_shows_nothing_again_that_the_server_lets_through(mesh, monkeypatch, by_older_node):
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Fickle(), agent="alpha")
    async with mesh:
        chains = [await exchange(channel, text) for text in "abc"]
        mailboxes = mesh._services.bus.mailboxes
        if by_older_node:
            mailbox = chat_mailbox("chat", channel.sent[0].origin.conversation)

            async def idle_cursor():
                cursor, revision = await mailboxes.cursors.read(mailbox)
                older = attrs.evolve(cursor, offered_until=0.0)
                return not cursor.bell and await mailboxes.cursors.replace(mailbox, older, revision)

            await until(idle_cursor)
        # As after the duplicate window.
        monkeypatch.setattr("agentmesh.bus.mail.mailboxes.posting_id", lambda *_: secrets.token_hex())
        for chain in chains:
            await mesh._services.engine.recover(chain)
        await exchange(channel, "d")
    assert [message.text for message in channel.sent] == list("abcd")
    assert channel.tries[1:3] == [True, True]


@pytest.mark.parametrize("error", [Unavailable, ConnectorError, RuntimeError])
async def test_a_message_that_is_offered_again_is_no_first_try(mesh, error):
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Fickle(), agent="alpha")
    async with mesh:
        await exchange(channel, "a")
        channel.errors.append(error("no"))
        await channel.say("b")
        if error is ConnectorError:
            (aside,) = await until(mesh.failed.list)
            await mesh.failed.retry(aside.id)
        await channel.wait_for(count=2)
    assert channel.tries[1:] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("goes_back", [False, True], ids=["made anew", "gone back"])
async def test_what_a_dead_node_showed_last_is_not_shown_again_after_the_mail_is_lost(make_mesh, goes_back):
    def chatting():
        script(mesh := make_mesh(), "alpha", echo)
        mesh.add("chat", channel := Fickle(), agent="alpha")
        return mesh, channel

    async def idle_cursor():
        cursor = await bus.mailboxes.cursors.get(mailbox)
        return not cursor.bell and cursor

    mesh, channel = chatting()
    async with mesh:
        bus = mesh._services.bus
        await exchange(channel, "a")
        mailbox = chat_mailbox("chat", channel.sent[0].origin.conversation)
        before = await until(idle_cursor)
        chain = await exchange(channel, "b")
        seq = (await until(idle_cursor)).done
    async with (bystander := make_mesh()):
        bus = bystander._services.bus
        # It died after it had marked the message as shown, and before the mailbox moved on.
        await bus.mailboxes.cursors.put(
            mailbox, attrs.evolve(before, bell=seq, want=seq, holder="dead-1", attempts=1)
        )
        config = (await bus.streams.api(f"STREAM.INFO.{bus.layout.mail.name}"))["config"]
        await bus.streams.api(f"STREAM.DELETE.{config['name']}")
        if goes_back:
            await bus.streams.api(f"STREAM.CREATE.{config['name']}", config)
    mesh, channel = chatting()
    async with mesh:
        await mesh._services.engine.recover(chain)
        await exchange(channel, "c")
    assert [message.text for message in channel.sent] == ["c"]
