"""Telegram's people, bots and chats, and who gets to see which message."""

import itertools
import re
import secrets
import time

import attrs

from tests.telegram.fake_rules import utf16_length


def person(id, name, **more):
    return {"id": id, "is_bot": False, "first_name": name, **more}


ANN, BOB, STRANGER = person(42, "Ann"), person(43, "Bob"), person(666, "Stranger")


@attrs.define(eq=False)
class FakeBot:
    id: int
    username: str
    privacy: bool = False
    bot_to_bot: bool = False
    token: str = attrs.field()
    #: The updates that it has not confirmed.
    queue: list = attrs.Factory(list)
    update_ids: itertools.count = attrs.Factory(lambda: itertools.count(900))
    #: Outside supergroups each account has its own numbers.
    message_ids: itertools.count = attrs.Factory(itertools.count)
    allowed_updates: list = attrs.Factory(list)
    #: Its menus, by scope.
    commands: dict = attrs.Factory(dict)
    webhook: dict | None = None
    webhook_error: str | None = None
    #: Stands for the long poll that is open.
    poller: object = None

    @token.default
    def _token(self):
        return f"{self.id}:{secrets.token_urlsafe(26)}"

    @property
    def user(self):
        return {"id": self.id, "is_bot": True, "first_name": self.username.title(), "username": self.username}


@attrs.define(eq=False)
class Post:
    chat: "Chat"
    sender: dict
    fields: dict
    reply_to: "Post | None"
    thread: int | None
    #: Its message id for each bot.
    ids: dict
    #: An app may show them for a while after an edit has taken them away.
    first_buttons: dict = attrs.field(init=False)

    def __attrs_post_init__(self):
        self.first_buttons = self.buttons

    @property
    def text(self):
        return self.fields.get("text", self.fields.get("caption", ""))

    @property
    def buttons(self):
        rows = self.fields.get("reply_markup", {}).get("inline_keyboard", ())
        return {button["text"]: button["callback_data"] for row in rows for button in row}

    def seen_by(self, bot, nested=False):
        message = {"message_id": self.ids[bot.id], "chat": self.chat.json, "from": self.sender, **self.fields}
        if self.thread:
            message |= {"message_thread_id": self.thread, "is_topic_message": True}
        elif self.reply_to and self.chat.type == "supergroup":
            message["message_thread_id"] = self.reply_to.ids[bot.id]
        if not nested and (replied := self.reply_to or self.chat.topics.get(self.thread)):
            message["reply_to_message"] = replied.seen_by(bot, nested=True)
        return message


@attrs.define(eq=False)
class Chat:
    world: "World"
    id: int
    type: str
    bots: list
    admins: list = attrs.Factory(list)
    posts: list = attrs.Factory(list)
    topics: dict = attrs.Factory(dict)
    moved_to: "Chat | None" = None
    message_ids: itertools.count = attrs.Factory(lambda: itertools.count(2))

    @property
    def json(self):
        return {"id": self.id, "type": self.type} | ({"is_forum": True} if self.topics else {})

    @property
    def answers(self):
        """What bots have posted here."""
        return [post for post in self.posts if post.sender["is_bot"] and post not in self.topics.values()]

    @property
    def texts(self):
        return [post.text for post in self.answers]

    def say(self, sender, text=None, *, reply_to=None, thread=None, **fields):
        if text is not None:
            fields["text"] = text
        for key, marks in (("text", "entities"), ("caption", "caption_entities")):
            if found := [*fields.get(marks, ()), *_detect(fields.get(key, ""))]:
                fields[marks] = found
        shared = next(self.message_ids)
        ids = {bot.id: shared if self.type == "supergroup" else next(bot.message_ids) for bot in self.bots}
        post = Post(self, sender, {"date": self.world.date, **fields}, reply_to, thread, ids)
        self.posts.append(post)
        self.deliver(post)
        return post

    def deliver(self, post):
        for bot in self.bots:
            if self._reaches(post, bot):
                self.world.push(bot, message=post.seen_by(bot))

    def _reaches(self, post, bot):
        if post.sender["id"] == bot.id:
            return False
        called = re.match(rf"/\w+@{bot.username}\b", post.text) or (
            post.reply_to and post.reply_to.sender["id"] == bot.id
        )
        if author := self.world.bots.get(post.sender["id"]):
            sees_all = bot.bot_to_bot and bot in self.admins and not bot.privacy
            return sees_all or (called and (bot.bot_to_bot or author.bot_to_bot))
        service = any(key.startswith("migrate_") for key in post.fields)
        return self.type == "private" or service or called or not bot.privacy or bot in self.admins

    def topic(self, creator):
        post = self.say(creator, forum_topic_created={"name": "Ops", "icon_color": 7322096})
        (number,) = set(post.ids.values())
        self.topics[number] = post
        return number

    def migrate(self, *, announced=True):
        self.moved_to = self.world.group(*self.bots)
        if announced:
            self.say(ANN, migrate_to_chat_id=self.moved_to.id)
            self.moved_to.say(ANN, migrate_from_chat_id=self.id)
        return self.moved_to

    def press(self, presser, post, label):
        data = post.first_buttons[label]
        bot = self.world.bots[post.sender["id"]]
        query = {"id": secrets.token_hex(4), "from": presser, "chat_instance": "1", "data": data}
        self.world.push(bot, callback_query=query | {"message": post.seen_by(bot)})


def _detect(text):
    for found in re.finditer(r"(?<!\w)(@\w{5,}|^/\w+(?:@\w+)?)", text, re.ASCII):
        kind = "mention" if found[0][0] == "@" else "bot_command"
        yield {"type": kind, "offset": utf16_length(text[: found.start()]), "length": len(found[0])}


class World:
    def __init__(self):
        self.bots, self.chats, self.files = {}, [], {}
        #: Every update that was ever queued.
        self.updates = []
        self.date = int(time.time())

    def bot(self, username, **settings):
        bot = FakeBot(7_000_000_000 + 1000 * len(self.bots), username, **settings)
        bot.message_ids = itertools.count(100 + 1000 * len(self.bots))
        self.bots[bot.id] = bot
        return bot

    def direct(self, user, bot):
        if chat := self.find(user["id"], bot):
            return chat
        self.chats.append(Chat(self, user["id"], "private", [bot]))
        return self.chats[-1]

    def group(self, *bots, type="supergroup", admins=()):
        id = (-1_001_234_567_890 if type == "supergroup" else -4_000_000) - len(self.chats)
        self.chats.append(Chat(self, id, type, list(bots), list(admins)))
        return self.chats[-1]

    def find(self, chat_id, bot):
        return next((c for c in self.chats if c.id == chat_id and (c.id < 0 or bot in c.bots)), None)

    def file(self, data, **details):
        file_id = f"file{len(self.files)}"
        self.files[file_id] = data
        return {"file_id": file_id, "file_unique_id": f"u{file_id}", "file_size": len(data), **details}

    def photo(self, data):
        return [self.file(b"thumbnail", width=90, height=60), self.file(data, width=900, height=600)]

    def push(self, bot, **content):
        if not bot.allowed_updates or content.keys() <= set(bot.allowed_updates):
            self.force(bot, **content)

    def force(self, bot, **content):
        update = {"update_id": next(bot.update_ids), **content}
        bot.queue.append(update)
        self.updates.append(update)
