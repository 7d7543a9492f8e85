"""The Bot API's methods. Their signatures are the parameters that they accept."""

import re

import anyio

from tests.telegram.fake_rules import Rejected, bad_request, check_keyboard, check_text

RIVAL = "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running"
HOOKED = (
    "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook to delete the webhook"
)


class Methods:
    def __init__(self, server, bot):
        self._server, self._bot = server, bot

    async def getMe(self):
        return self._bot.user | {"can_read_all_group_messages": not self._bot.privacy}

    async def getUpdates(self, offset=None, limit=100, timeout=0, allowed_updates=None):
        bot, clock = self._bot, self._server.clock
        if bot.webhook:
            raise Rejected(409, HOOKED)
        if allowed_updates is not None:
            bot.allowed_updates = allowed_updates
        while offset is not None and bot.queue and bot.queue[0].get("update_id", 0) < offset:
            if bot.queue[0].get("update_id", offset) < offset - 100_000:
                break
            bot.queue.pop(0)
        poll = bot.poller = object()
        end = clock.now() + min(timeout, 50)
        while not bot.queue and clock.now() < end:
            await anyio.sleep(0.005)
            if bot.poller is not poll:
                raise Rejected(409, RIVAL)
        return bot.queue[:limit]

    async def setWebhook(self, url, secret_token, allowed_updates):
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", secret_token):
            raise bad_request("secret token contains unallowed characters")
        self._bot.webhook = {"url": url, "secret": secret_token}
        self._bot.allowed_updates = allowed_updates
        return True

    async def getWebhookInfo(self):
        bot = self._bot
        info = {"url": bot.webhook["url"] if bot.webhook else "", "has_custom_certificate": False}
        error = {"last_error_message": bot.webhook_error} if bot.webhook_error else {}
        return info | error | {"pending_update_count": len(bot.queue)}

    async def setMyCommands(self, commands, scope=None):
        if not all(re.fullmatch(r"[a-z0-9_]{1,32}", c["command"]) and c["description"] for c in commands):
            raise bad_request("BOT_COMMAND_INVALID")
        self._bot.commands[scope["type"] if scope else "default"] = commands
        return True

    async def getChatMember(self, chat_id, user_id):
        chat, bot = self._chat(chat_id), self._server.bots[user_id]
        return {"status": "administrator" if bot in chat.admins else "member", "user": bot.user}

    async def getFile(self, file_id):
        if file_id not in self._server.files:
            raise bad_request("invalid file_id")
        data, path = self._server.files[file_id], f"documents/{file_id}"
        if self._server.local_dir:
            path = self._server.local_dir / self._bot.token / path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        elif len(data) > 20 * 2**20:
            raise bad_request("file is too big")
        return {"file_id": file_id, "file_unique_id": f"u{file_id}", "file_path": str(path)}

    async def sendMessage(
        self,
        chat_id,
        text,
        entities=(),
        message_thread_id=None,
        reply_parameters=None,
        link_preview_options=None,
        reply_markup=None,
    ):
        check_text(text, entities)
        fields = {"text": text.strip("\n ") if not entities else text}
        if entities:
            fields["entities"] = entities
        if reply_markup:
            check_keyboard(reply_markup)
            fields["reply_markup"] = reply_markup
        return self._post(chat_id, message_thread_id, reply_parameters, fields)

    async def sendPhoto(self, chat_id, photo, caption=None, message_thread_id=None, reply_parameters=None):
        if not photo.data.startswith((b"\x89PNG", b"\xff\xd8")) or len(photo.data) > 10 * 2**20:
            raise bad_request("IMAGE_PROCESS_FAILED")
        fields = {"photo": self._server.photo(photo.data), **_caption(caption)}
        return self._post(chat_id, message_thread_id, reply_parameters, fields)

    async def sendDocument(
        self, chat_id, document, caption=None, message_thread_id=None, reply_parameters=None
    ):
        if not document.data:
            raise bad_request("file must be non-empty")
        fields = {"document": self._server.file(document.data, file_name=document.name), **_caption(caption)}
        return self._post(chat_id, message_thread_id, reply_parameters, fields)

    async def editMessageText(self, chat_id, message_id, text, link_preview_options=None):
        check_text(text)
        post = self._find(self._target(chat_id, None), message_id)
        if post is None or post.sender["id"] != self._bot.id:
            raise bad_request("message to edit not found")
        if post.text == text and "reply_markup" not in post.fields:
            raise bad_request("message is not modified")
        post.fields = {"date": post.fields["date"], "text": text}
        return post.seen_by(self._bot)

    async def sendChatAction(self, chat_id, action, message_thread_id=None):
        if action != "typing":
            raise bad_request("wrong parameter action in request")
        self._target(chat_id, message_thread_id)
        return True

    async def sendMessageDraft(self, chat_id, draft_id, text, entities=(), message_thread_id=None):
        check_text(text, entities)
        if self._target(chat_id, message_thread_id).type != "private" or not draft_id:
            raise bad_request("TEXTDRAFT_PEER_INVALID")
        return True

    async def answerCallbackQuery(self, callback_query_id, text=""):
        if len(text) > 200:
            raise bad_request("MESSAGE_TOO_LONG")
        return True

    def _chat(self, chat_id):
        chat = self._server.find(chat_id, self._bot)
        if chat is None:
            raise bad_request("chat not found")
        if chat.moved_to:
            raise bad_request(
                "group chat was upgraded to a supergroup chat", migrate_to_chat_id=chat.moved_to.id
            )
        if self._bot not in chat.bots:
            raise Rejected(403, "Forbidden: bot is not a member of the supergroup chat")
        return chat

    def _target(self, chat_id, thread):
        """The chat, once the call has been counted against the rate limits."""
        chat, now = self._chat(chat_id), self._server.clock.now()
        if thread is not None and chat.topics and thread not in chat.topics:
            raise bad_request("message thread not found")
        times = self._server.call_times[self._bot.id, chat_id]
        for calls, seconds in [(3, 3), (20, 60)] if chat_id < 0 else [(3, 3)]:
            if sum(time + seconds > now for time in times) >= calls:
                raise Rejected(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)
        times.append(now)
        return chat

    def _find(self, chat, message_id):
        return next((post for post in chat.posts if post.ids.get(self._bot.id) == message_id), None)

    def _post(self, chat_id, thread, reply, fields):
        chat = self._target(chat_id, thread)
        replied = reply and self._find(chat, reply["message_id"])
        if reply and not replied and not reply.get("allow_sending_without_reply"):
            raise bad_request("message to be replied not found")
        thread = thread if chat.topics else None
        return chat.say(self._bot.user, reply_to=replied, thread=thread, **fields).seen_by(self._bot)


def _caption(caption):
    if caption is None:
        return {}
    check_text(caption, limit=1024)
    return {"caption": caption}
