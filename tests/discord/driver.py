"""The people on the far side of the stand-in."""

import re
from collections import Counter

from agentmesh.connector import Attachment
from agentmesh.testing import ChatDriver, Posted
from agentmesh_discord import Discord
from tests.discord.fake import ANN, BOB, ROBOT, STRANGER
from tests.waiting import until

PEOPLE = {"ann": ANN, "bob": BOB, "robot": ROBOT}
_SILENT = 1 << 12
# What Discord's app would take for markup, in the order in which it looks.
_MARKUP = re.compile(r"\\([\W_])|\*\*(.+?)\*\*|(\|\||\*|__|~~|`).+?\3|<[#@:][^>]*>|:\w+:", re.DOTALL)


def connector_for(discord, clock, **keys):
    usual = {"token": discord.token, "base_url": f"{discord.url}/api", "groups": [discord.group]}
    connector = Discord(**usual | {"allow": [ANN["id"], BOB["id"]], "allow_bots": [ROBOT["id"]]} | keys)
    connector._clock = clock
    return connector


def as_seen(content):
    """The words, and the bold stretches. Any other markup is shown as such."""
    bold = []

    def read(found):
        if found[2]:
            bold.append(as_seen(found[2])[0])
        return found[1] or (bold[-1] if found[2] else "<markup>")

    return _MARKUP.sub(read, content), bold


class Driver(ChatDriver):
    def __init__(self, discord):
        self.discord = discord
        self._said, self._read = {}, Counter()

    def direct(self, person="ann"):
        return self.discord.direct(PEOPLE[person])

    def answers(self, *channels):
        """Each as it was first posted."""
        first = {each["id"]: each for each in reversed(self.discord.shown) if each["channel_id"] in channels}
        return sorted((each for each in first.values() if not self._is_draft(each)), key=lambda it: it["id"])

    def _is_draft(self, message):
        return message["id"] in {each["id"] for each in self.discord.shown if each["flags"] & _SILENT}

    def drafts(self, person):
        shown = (each for each in self.discord.shown if each["channel_id"] == self.direct(person))
        return [as_seen(each["content"])[0] for each in shown if self._is_draft(each)]

    async def is_listening(self):
        """At its first start the bot takes all that was said before for read."""
        await until(lambda: self.discord.gateway.greetings, 60)

    async def _say(self, person, channel, text, **more):
        await self.is_listening()
        return await self.discord.say(person, channel, text, **more)

    async def say(self, person, text, number):
        if number in self._said:
            await self.discord.deliver(self._said[number])
        else:
            self._said[number] = await self._say(PEOPLE[person], self.direct(person), text)

    async def say_as_stranger(self, text):
        await self._say(STRANGER, self.discord.direct(STRANGER), text)

    async def say_in_group(self, person, text, *, mention=True, reply_to=None, thread=None):
        channel = thread or self.discord.group
        replied = reply_to and next(
            each for each in self.discord.messages[channel] if each["id"] == reply_to.id
        )
        text = f"<@{self.discord.bot['id']}> {text}" if mention else text
        await self._say(PEOPLE[person], channel, text, reply_to=replied)

    async def send_file(self, person, file):
        await self._say(PEOPLE[person], self.direct(person), "", files=[(file.name, file.data)])

    async def open_thread(self):
        return self.discord.add_channel(parent=self.discord.group)

    async def read_group(self):
        return await self._next(
            "group", lambda: [it["id"] for it in self.discord.of_type(0) + self.discord.of_type(11)]
        )

    async def read_posted(self, person):
        return await self._next(person, lambda: [self.direct(person)])

    async def _next(self, reader, channels):
        message, *_ = await until(lambda: self.answers(*channels())[self._read[reader] :], 60)
        self._read[reader] += 1
        text, bold = as_seen(message["content"])
        return Posted(
            id=message["id"],
            text=text,
            bold=[each for each in bold if not each.startswith("[")],
            author=message["author"]["username"] if "webhook_id" in message else "",
            avatar=message.get("avatar_url") or "",
            thread=message["channel_id"]
            if self.discord.channels[message["channel_id"]]["type"] == 11
            else None,
            files=[Attachment(*self.discord.files[each["id"]][:2]) for each in message["attachments"]],
            pings=message["mention_everyone"],
        )

    async def press(self, person, option):
        question = [each for each in self.answers(self.direct(person)) if each.get("components")][-1]
        await self.discord.press(PEOPLE[person], question, option)

    async def approve(self, person, choice):
        await self.read(person)
        await self.press(person, choice)

    async def send_garbage(self):
        (socket,) = self.discord.gateway.sockets
        for frame in (
            "{",
            "[]",
            "[" * 100_000,
            '{"op": 0, "t": "MESSAGE_CREATE", "d": 7, "s": "x"}',
            '{"op": 77}',
        ):
            await socket.send_str(frame)
        await socket.send_bytes(b"\xff\xfe")
        message = {"id": self.discord.new_id(), "channel_id": self.direct(), "type": 0, "author": ANN}
        for fields in ({}, {"id": "../x"}, {"content": 7}, {"author": None}, {"content": "x" * 2**21}):
            await self.discord.gateway.dispatch("MESSAGE_CREATE", message | fields)
        await self.discord.gateway.dispatch("INTERACTION_CREATE", {"type": 3, "channel_id": []})

    async def drop_connection(self):
        self.discord.gateway.cut()

    async def limit_rate(self, person):
        self.discord.limited.add(self.direct(person))

    async def lift_limit(self):
        self.discord.limited.clear()
