import html
import re
from typing import ClassVar

import pytest

from agentmesh.connector import Attachment
from agentmesh.testing import ChatContract, ChatDriver, Posted
from tests.matrix.scene import connector_for, watch
from tests.real.synapse import Timeline

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

TEXT = {"msgtype": "m.text", "body": "garbage"}
#: Synapse passes on whatever a client puts into these keys.
CONTENTS = [
    TEXT | {"formatted_body": 7},
    TEXT | {"m.relates_to": {"m.in_reply_to": "x"}},
    {"msgtype": "m.file", "body": "x", "info": "x"},
    {"msgtype": "m.location", "body": "x"},
]


class Driver(ChatDriver):
    def __init__(self, world, relay):
        self.world, self.relay, self.said, self.timelines, self.seen = world, relay, {}, {}, {}
        for place, room in (world.direct | {"group": world.group}).items():
            self.timelines[place] = Timeline(
                getattr(world, place, None) if place in world.direct else world.bob, room, world.bot
            )

    async def say(self, person, text, number):
        user, room = getattr(self.world, person), self.world.direct[person]
        if number in self.said:
            await self.relay.inject(room, user.event(room, self.said[number]))
        else:
            self.said[number] = user.say(room, text)

    async def say_as_stranger(self, text):
        self.world.stranger.say(self.world.direct["stranger"], text)
        self.world.stranger.say(self.world.group, text, to=self.world.bot)

    async def say_in_group(self, person, text, *, mention=True, reply_to=None, thread=None):
        to = self.world.bot if mention else None
        getattr(self.world, person).say(
            self.world.group, text, to=to, reply_to=reply_to and reply_to.id, thread=thread
        )

    async def open_thread(self):
        return self.world.bob.say(self.world.group, "a topic")

    async def send_file(self, person, file):
        getattr(self.world, person).send_file(self.world.direct[person], file.name, file.data)

    async def read_group(self):
        return await self.read_posted("group")

    async def read_posted(self, person):
        timeline, seen = self.timelines[person], self.seen.get(person, 0)
        event = (await watch(timeline, lambda: timeline.events[seen:]))[0]
        self.seen[person] = seen + 1
        content, user = event["content"], timeline.user
        markup, relation = content.get("formatted_body", ""), content.get("m.relates_to", {})
        shown = html.unescape(re.sub("<.*?>", "", markup.replace("<br>", "\n")))
        return Posted(
            id=event["event_id"],
            text=shown or content["body"],
            bold=[bold for bold in re.findall("<strong>(.*?)</strong>", markup) if not bold.startswith("[")],
            thread=relation.get("event_id"),
            files=[Attachment(content["filename"], user.download(content))] if "url" in content else [],
            pings=person == "group" and user.was_pinged_by(event["event_id"]),
        )

    async def send_garbage(self):
        ann, room = self.world.ann, self.world.direct["ann"]
        for content in CONTENTS:
            ann.send(room, content)
        event = {"type": "m.room.message", "sender": ann.id, "event_id": "$x", "origin_server_ts": 1}
        contents = [None, TEXT | {"m.mentions": 7}, TEXT | {"body": 7}, TEXT | {"body": "x" * 2_000_000}]
        await self.relay.inject(room, None, 7, {}, event, *(event | {"content": each} for each in contents))

    async def drop_connection(self):
        self.relay.cut()

    async def limit_rate(self, person):
        too_many = 429, {"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 200}
        self.relay.before.append(lambda _, path: f"{self.world.direct[person]}/send" in path and too_many)

    async def lift_limit(self):
        self.relay.before.clear()


class TestMatrix(ChatContract):
    # The bot would fetch the usual avatar from the internet. test_sending has one on loopback.
    options_of_beta: ClassVar = {"display_name": "Bea the Checker"}

    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}

    @pytest.fixture
    def driver(self, world, relay):
        return Driver(world, relay)

    @pytest.fixture
    def connector(self, world, relay):
        return connector_for(world, relay.url)
