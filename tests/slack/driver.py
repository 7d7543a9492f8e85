"""The people on the far side of the stand-in."""

import html
from collections import Counter

from agentmesh.connector import Attachment
from agentmesh.testing import ChatDriver, Posted
from agentmesh_slack import Slack
from tests.slack.fake import ANN, BOB, BOT_USER, GROUP, ROBOT, STRANGER, direct
from tests.waiting import until

IDS = {"ann": ANN, "bob": BOB, "robot": ROBOT}


def connector_for(slack, clock, **keys):
    access = {"token": slack.token, "app_token": slack.app_token, "base_url": f"{slack.url}/api/"}
    connector = Slack(**access | {"allow": [ANN, BOB], "groups": [GROUP], "allow_bots": [ROBOT]} | keys)
    connector._clock = clock
    return connector


def paragraphs_of(message):
    rich = (block for block in message.get("blocks", ()) if block["type"] == "rich_text")
    return [paragraph["elements"] for block in rich for paragraph in block["elements"]]


def words_of(message):
    """Where there are blocks, nobody sees ``text``."""
    lines = ["".join(each["text"] for each in paragraph) for paragraph in paragraphs_of(message)]
    return "\n".join(lines) or message["text"]


def pings(message):
    kinds = {each["type"] for paragraph in paragraphs_of(message) for each in paragraph}
    return "<" in message["text"] or not kinds <= {"text", "link"}


def is_draft(message):
    return message["text"].endswith(" …")


class Driver(ChatDriver):
    def __init__(self, slack):
        self.slack, self._said, self._seen = slack, {}, Counter()

    def posts(self, channel):
        """Each as it first appeared."""
        first = {}
        for each in self.slack.shown:
            first.setdefault(each["ts"], each)
        return [each for each in first.values() if each["channel"] == channel and not is_draft(each)]

    def drafts(self, person):
        here = (each for each in self.slack.shown if each["channel"] == direct(IDS[person]))
        return [words_of(each) for each in here if is_draft(each)]

    async def type(self, sender, channel, text, **more):
        # What is said before the bot's first start counts as read.
        await until(lambda: self.slack.connections, 60)
        return await self.slack.say(sender, channel, text, **more)

    async def say(self, person, text, number):
        if number in self._said:
            await self.slack.event(self._said[number])
        else:
            self._said[number] = await self.type(IDS[person], direct(IDS[person]), html.escape(text, False))

    async def say_as_stranger(self, text):
        await self.type(STRANGER, direct(STRANGER), text)

    async def say_in_group(self, person, text, *, mention=True, reply_to=None, thread=None):
        text = f"<@{BOT_USER}> " * mention + html.escape(text, False)
        await self.type(IDS[person], GROUP, text, thread=reply_to.id if reply_to else thread)

    async def send_file(self, person, file):
        await self.type(IDS[person], direct(IDS[person]), "", files=[(file.name, file.data)])

    async def open_thread(self):
        return (await self.type(BOB, GROUP, "a topic"))["ts"]

    async def read_group(self):
        return await self._next_in(GROUP)

    async def read_posted(self, person):
        return await self._next_in(direct(IDS[person]))

    async def _next_in(self, channel):
        message = (await until(lambda: self.posts(channel)[self._seen[channel] :], 60))[0]
        self._seen[channel] += 1
        runs = [each for paragraph in paragraphs_of(message) for each in paragraph]
        return Posted(
            id=message["ts"],
            text=words_of(message),
            bold=[each["text"] for each in runs if "bold" in each.get("style", ())],
            author=message.get("username") or "",
            avatar=message.get("icon_url") or "",
            thread=message.get("thread_ts"),
            files=[Attachment(it["name"], self.slack.content_of(it)) for it in message.get("files", ())],
            pings=pings(message),
        )

    def last_question(self, channel):
        return [each for each in self.posts(channel) if len(each.get("blocks", ())) > 1][-1]

    async def press(self, person, option):
        await self.slack.press(IDS[person], self.last_question(direct(IDS[person])), option)

    async def approve(self, person, choice):
        await self.read_posted(person)
        await self.press(person, choice)

    async def send_garbage(self):
        for frame in ("{", "7", "[" * 100_000, '{"envelope_id": "x"}', '{"type": []}'):
            await self.slack.sockets[-1][0].send_str(frame)
        for kind in ("events_api", "interactive", "slash_commands", "new"):
            for payload in (None, {}, {"event": 7, "type": "block_actions", "channel_id": []}):
                await self.slack.send(kind, payload)
        faults = [{"ts": "soon"}, {"ts": None}, {"text": 7}, {"user": []}, {"channel": 7}, {"files": [7]}]
        for fault in [*faults, {"thread_ts": "1.0", "text": None}, {"text": "x" * 2**21}]:
            whole = {"type": "message", "channel": direct(ANN), "user": ANN, "text": "bad"}
            await self.slack.event(whole | {"ts": self.slack.new_ts()} | fault)

    async def drop_connection(self):
        self.slack.cut()

    async def limit_rate(self, person):
        self.slack.limited = {direct(IDS[person])}

    async def lift_limit(self):
        self.slack.limited = set()
