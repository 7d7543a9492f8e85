"""The people on the far side of the stand-in."""

from collections import Counter

from markdown_it import MarkdownIt

from agentmesh.connector import Attachment
from agentmesh.testing import ChatDriver, Posted
from agentmesh_dingtalk import DingTalk
from tests.dingtalk.fake import ANN, BOB, GROUP, ROBOT, STRANGER
from tests.waiting import until

PEOPLE = {"ann": ANN, "bob": BOB}
_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FORMATTING = ("paragraph", "blockquote", "strong", "em", "s", "link")


def connector_for(dingtalk, clock, **keys):
    app = {"client_id": dingtalk.client_id, "client_secret": dingtalk.secret, "base_url": dingtalk.url}
    connector = DingTalk(**app | {"allow": [ANN, BOB], "groups": [GROUP]} | keys)
    connector._clock = clock
    return connector


def as_seen(markdown):
    """The words as CommonMark shows them, and the bold stretches. Markup that we never mean is named."""
    text, bold, start = "", [], 0
    for token in (each for block in _PARSER.parse(markdown) for each in block.children or [block]):
        if token.type in ("text", "code_inline", "fence"):
            text += token.content.replace("\u200b", "").replace("\xa0", " ")
        elif token.type in ("hardbreak", "paragraph_close"):
            text += "\n"
        elif token.type == "strong_open":
            start = len(text)
        elif token.type == "strong_close":
            bold.append(text[start:])
        elif token.type.rpartition("_")[0] not in _FORMATTING:
            text += f"<{token.type}>"
    return text.removesuffix("\n"), bold


class Driver(ChatDriver):
    def __init__(self, dingtalk):
        self.dingtalk = dingtalk
        self._said, self._read = {}, Counter()

    async def push(self, message):
        await until(lambda: self.dingtalk.sockets, 60)
        return await self.dingtalk.push(message)

    async def say(self, person, text, number):
        await self.push(self._said.setdefault(number, self.dingtalk.message(PEOPLE[person], text)))

    async def say_as_stranger(self, text):
        await self.push(self.dingtalk.message(STRANGER, text))

    async def say_in_group(self, person, text, *, mention=True, reply_to=None, thread=None):
        message = self.dingtalk.message(PEOPLE[person], text, group=GROUP)
        if reply_to:
            replied = {"msgType": "text", "senderId": ROBOT, "content": {"text": reply_to.text}}
            message["text"] |= {"isReplyMsg": True, "repliedMsg": replied}
        # The robot gets nothing else.
        if mention:
            await self.push(message)

    async def send_file(self, person, file):
        content = {"downloadCode": self.dingtalk.hold(file.data), "fileName": file.name}
        await self.push(self.dingtalk.message(PEOPLE[person], msgtype="file", content=content))

    async def read_group(self):
        return await self._next(GROUP)

    async def read_posted(self, person):
        return await self._next(PEOPLE[person])

    async def _next(self, chat):
        number = self._read[chat]
        unread = await until(lambda: [post for post in self.dingtalk.posts if post[0] == chat][number:], 60)
        self._read[chat] += 1
        _, template, given = unread[0]
        if template == "sampleText":
            return Posted(id=str(number), text=given["content"])
        if template == "sampleMarkdown":
            text, bold = as_seen(given["text"])
            return Posted(id=str(number), text=text, bold=[each for each in bold if each[0] != "["])
        data = self.dingtalk.uploads[given.get("mediaId") or given["photoURL"]]
        return Posted(id=str(number), files=[Attachment(given.get("fileName", "picture"), data)])

    async def send_garbage(self):
        for frame in ("{", "[]", "{}", '{"headers": 7}', '{"headers": {"topic": "ping", "messageId": "1"}}'):
            await self.dingtalk.sockets[-1][0].send_str(frame)
        for data in (None, [], {}, "text"):
            await self.push(data)
        wrong = [{"text": 7}, {"text": {"content": 7}}, {"senderStaffId": [ANN]}, {"createAt": "soon"}]
        for fields in (*wrong, {"msgtype": "richText"}, {"text": {"content": "x" * 2**21}}):
            await self.push(self.dingtalk.message(ANN, "garbage") | fields)

    async def drop_connection(self):
        self.dingtalk.cut()

    async def limit_rate(self, person):
        self.dingtalk.limited.add(PEOPLE[person])

    async def lift_limit(self):
        self.dingtalk.limited.clear()
