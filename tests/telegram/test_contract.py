import pytest

from agentmesh.testing import ChannelContract, ChannelDriver
from tests.telegram.fake_world import ANN, BOB, STRANGER
from tests.telegram.scene import connector_for
from tests.waiting import until

PEOPLE = {"ann": ANN, "bob": BOB}


class Driver(ChannelDriver):
    def __init__(self, telegram, bot):
        self.telegram, self.bot = telegram, bot
        self.said, self.seen = {}, dict.fromkeys(PEOPLE, 0)

    async def say(self, person, text, number):
        chat = self.telegram.direct(PEOPLE[person], self.bot)
        if number in self.said:
            chat.deliver(self.said[number])
        else:
            self.said[number] = chat.say(PEOPLE[person], text)

    async def say_as_stranger(self, text):
        self.telegram.direct(STRANGER, self.bot).say(STRANGER, text)

    async def read(self, person):
        chat = self.telegram.direct(PEOPLE[person], self.bot)
        unread = await until(lambda: chat.texts[self.seen[person] :], 60)
        self.seen[person] += 1
        return unread[0]

    async def press(self, person, option):
        chat = self.telegram.direct(PEOPLE[person], self.bot)
        question = [post for post in chat.answers if post.first_buttons][-1]
        chat.press(PEOPLE[person], question, list(question.first_buttons)[option])

    def drafts(self, person):
        drafts = self.telegram.called("sendMessageDraft")
        return [draft["text"] for draft in drafts if draft["chat_id"] == PEOPLE[person]["id"]]


class TestTelegram(ChannelContract):
    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}

    @pytest.fixture
    def driver(self, telegram):
        return Driver(telegram, telegram.bot("alpha_bot"))

    @pytest.fixture
    def connector(self, telegram, driver):
        return connector_for(telegram, driver.bot)
