"""The people on the far side of the stand-in."""

import json
import re
from collections import Counter

from agentmesh.connector import Attachment
from agentmesh.testing import ChatDriver, Posted
from agentmesh_feishu import Feishu
from agentmesh_feishu.posting import Poster
from tests.feishu.fake import ANN, BOB, BOT, EVE, GROUP, ROBOT, direct
from tests.feishu.fake_socket import frame_of
from tests.waiting import until

PEOPLE = {"ann": ANN, "bob": BOB, "robot": ROBOT}


def nodes_of(message):
    content = json.loads(message["body"]["content"])
    if message["msg_type"] == "interactive":
        return [[{"text": content["elements"][0]["text"]["content"]}]]
    return content["zh_cn"]["content"] if message["msg_type"] == "post" else []


def text_of(message):
    return "\n".join("".join(node["text"] for node in row) for row in nodes_of(message))


def pings(message):
    return bool(
        re.search(r'<at\b|"tag": ?"(at|md|lark_md|markdown)"', message["body"]["content"], re.IGNORECASE)
    )


class Driver(ChatDriver):
    def __init__(self, feishu, clock, monkeypatch):
        self.feishu, self.clock = feishu, clock
        self._said, self._read, self._drafts = {}, Counter(), set()
        self._watch_drafts(monkeypatch)

    def _watch_drafts(self, monkeypatch):
        """Feishu can't tell a draft from the answer that it becomes, so the driver asks the connector."""
        show_draft, finish = Poster.show_draft, Poster._finish

        async def showing(poster, progress, text, posted):
            self.drafting += 1
            self.offered.append(text.text)
            try:
                posted = await show_draft(poster, progress, text, posted)
                self._drafts.add(posted[0])
                return posted
            finally:
                self.drafting -= 1

        async def finishing(poster, origin, draft, text):
            if is_finished := await finish(poster, origin, draft, text):
                self._drafts.remove(draft)
            return is_finished

        self.drafting, self.offered = 0, []
        monkeypatch.setattr(Poster, "show_draft", showing)
        monkeypatch.setattr(Poster, "_finish", finishing)

    def connector(self, **keys):
        usual = {"app_id": self.feishu.app_id, "app_secret": self.feishu.secret, "base_url": self.feishu.url}
        connector = Feishu(**usual | {"allow": [ANN, BOB], "allow_bots": ROBOT, "groups": GROUP} | keys)
        connector._clock = self.clock
        return connector

    def answers(self, chat):
        """As they are now."""
        ours = {each["message_id"] for each in self.feishu.shown if each["chat_id"] == chat} - self._drafts
        return [] if self.drafting else [each for id, each in self.feishu.messages.items() if id in ours]

    def drafts(self, person):
        now = [*self.feishu.messages.values()]
        earlier = (it for it in self.feishu.shown if it not in now or it["message_id"] in self._drafts)
        return [text_of(each) for each in earlier if each["chat_id"] == direct(PEOPLE[person])]

    async def _say(self, sender, text, chat=None, **more):
        await until(lambda: self.feishu.socket.connections)
        return await self.feishu.say(sender, text, chat, **more)

    async def say(self, person, text, number):
        if number in self._said:
            await self.feishu.deliver(self._said[number])
        else:
            self._said[number] = await self._say(PEOPLE[person], text)

    async def say_as_stranger(self, text):
        await self._say(EVE, text)

    async def say_in_group(self, person, text, *, mention=True, reply_to=None, thread=None):
        parent = self.feishu.messages.get(reply_to.id if reply_to else thread)
        more = {"mentions": [BOT] * mention, "parent": parent, "in_thread": bool(thread)}
        await self._say(PEOPLE[person], "@_user_1 " * mention + text, GROUP, **more)

    async def open_thread(self):
        return self.feishu.write(EVE, GROUP, "text", {"text": "a topic"})["message_id"]

    async def send_file(self, person, file):
        await until(lambda: self.feishu.socket.connections)
        content = {"file_key": self.feishu.add_file(file.data, file.name), "file_name": file.name}
        await self.feishu.deliver(self.feishu.write(PEOPLE[person], direct(PEOPLE[person]), "file", content))

    async def read_group(self):
        return await self.next_in(GROUP)

    async def read_posted(self, person):
        return await self.next_in(direct(PEOPLE[person]))

    async def next_in(self, chat):
        message, *_ = await until(lambda: self.answers(chat)[self._read[chat] :])
        self._read[chat] += 1
        bold = (node["text"] for row in nodes_of(message) for node in row if "bold" in node.get("style", ()))
        keys = json.loads(message["body"]["content"]).values() if not nodes_of(message) else ()
        return Posted(
            id=message["message_id"],
            text=text_of(message),
            bold=[each for each in bold if not each.startswith("[")],
            thread=message.get("root_id") if "thread_id" in message else None,
            files=[Attachment(*self.feishu.files[key]) for key in keys],
            pings=pings(message),
        )

    async def press(self, person, option):
        cards = await until(lambda: self.cards(direct(PEOPLE[person])))
        await self.feishu.press(PEOPLE[person], cards[-1], option)

    def cards(self, chat):
        return [each for each in self.answers(chat) if each["msg_type"] == "interactive"]

    async def approve(self, person, choice):
        await self.read(person)
        await self.press(person, choice)

    async def send_garbage(self):
        feishu, (socket,) = self.feishu, self.feishu.socket.sockets
        in_pieces = {"type": "event", "message_id": "m"}
        frames = [b"", b"\xff" * 20, b"\x2a\x7f", frame_of(b"{}"), frame_of(b"[", method=0, type="pong")]
        frames += [frame_of(b"x", **in_pieces, sum=count, seq=5) for count in ("x", 2, 10**12)]
        for frame in frames:
            await socket.send_bytes(frame)
        await socket.send_str("hello")
        for data in (b"{", b"[]", b"\xff", b"[" * 100_000, b"x" * 2**21):
            await feishu.socket.push_bytes(data)
        event = feishu.event_of(feishu.write(ANN, direct(ANN), "text", {"text": 7}))
        wrong = [{"message_id": "../x"}, {"mentions": 7}, {"create_time": "soon"}, {"parent_id": []}, {}]
        for fields in [*wrong, {"message_id": "om_large", "content": json.dumps({"text": "x" * 2**21})}]:
            await feishu.socket.push(
                "im.message.receive_v1", event | {"message": event["message"] | fields}, 4
            )
        await feishu.socket.push("card.action.trigger", {"operator": {"open_id": ANN}, "action": None})

    async def drop_connection(self):
        self.feishu.socket.cut()

    async def limit_rate(self, person):
        self.feishu.limited.add(direct(PEOPLE[person]))

    async def lift_limit(self):
        self.feishu.limited.clear()
