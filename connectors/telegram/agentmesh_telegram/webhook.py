"""Receives updates over HTTP. Answering 200 confirms one, so that waits until it is stored."""

from __future__ import annotations

import hmac
import json

from starlette.requests import Request
from starlette.responses import Response

from agentmesh.kit import webhooks
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.intake import ALLOWED_UPDATES, Intake, is_update


async def serve(bot: Bot, intake: Intake, url: str, listen: str, secret: str) -> None:
    async def receive(request: Request) -> Response:
        given = request.headers.get("x-telegram-bot-api-secret-token", "")
        if not hmac.compare_digest(given.encode(), secret.encode()):
            return Response(status_code=403)
        try:
            update = json.loads(await webhooks.read_body(request))
        except (ValueError, RecursionError):
            update = None
        if not is_update(update):
            # Any other status would bring it back, ahead of everything else in its chat.
            bot.context.log.warning("Skipped a webhook request that holds no update.")
            return Response()
        await intake.add(update)
        await intake.advance()
        # Telegram sends a chat's next update only once the last is confirmed, so the pieces of an album
        # or a paste can't wait there; they wait in the store. Other chats have requests of their own.
        while intake.is_unstored(update) and (intake.awaits_download(update) or not await intake.keep()):
            await intake.rest()
            await intake.advance()
        return Response()

    with await webhooks.bind(listen, "Give each bot its own `webhook_listen`.", bot.context) as listener:
        async with webhooks.serving(listener, receive, bot.context.log):
            parameters = {"url": url, "secret_token": secret, "allowed_updates": ALLOWED_UPDATES}
            await bot.api.call("setWebhook", parameters)
            while True:
                await intake.rest()
                await intake.advance()
