"""A chat platform for Hermes's gateway, whose people are played by a test. It stands where Telegram would.

Each file in the home's desk/ folder is a message, and each line of desk.jsonl is something that Hermes said.
"""

import asyncio
import json


def register(context):
    from gateway.config import Platform
    from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult
    from hermes_constants import get_hermes_home

    home = get_hermes_home()

    def record(**fields):
        with (home / "desk.jsonl").open("a") as file:
            file.write(json.dumps(fields) + "\n")

    class Desk(BasePlatformAdapter):
        async def connect(self, *, is_reconnect=False):
            self.reader = asyncio.create_task(self.read())
            self._mark_connected()
            return True

        async def disconnect(self):
            self.reader.cancel()

        async def get_chat_info(self, chat_id):
            return {"name": chat_id, "type": "dm"}

        async def send(self, chat_id, content, reply_to=None, metadata=None):
            record(user=chat_id, text=content)
            return SendResult(success=True)

        async def on_processing_complete(self, event, outcome):
            record(done=event.message_id)

        async def read(self):
            while True:
                for file in sorted((home / "desk").glob("*.json")):
                    user, text = json.loads(file.read_text())
                    file.unlink()
                    source = self.build_source(chat_id=user, chat_type="dm", user_id=user, user_name=user)
                    await self.handle_message(MessageEvent(text=text, message_id=file.stem, source=source))
                await asyncio.sleep(0.05)

    context.register_platform(
        name="desk",
        label="Desk",
        adapter_factory=lambda config: Desk(config, Platform("desk")),
        check_fn=lambda: True,
        allow_all_env="DESK_ALLOW_ALL",
        cron_deliver_env_var="DESK_HOME_CHANNEL",
    )
