"""Long polling. Asking for a later offset confirms all before it, so that waits until they are stored."""

from __future__ import annotations

from agentmesh.connector import BusError, Inbox, Unavailable
from agentmesh.kit.bots.calls import TooMany
from agentmesh_telegram.api import Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.intake import ALLOWED_UPDATES, Intake, is_update

RIVAL = "Another program is polling this bot, and each gets only some of its messages."
RIVAL_CURE = (
    "Stop that program (OpenClaw or Hermes may have the same token), or make a bot for the mesh alone."
)
WEBHOOK = "This bot has a webhook, so Telegram won't let it poll."
WEBHOOK_CURE = (
    "If nothing needs the webhook, remove it with the Bot API's deleteWebhook. "
    "If it is meant for the mesh, set `webhook_url`."
)

_POLL_SECONDS = 50
_FULL_BATCH = 100
_LONGEST_PAUSE = 60


async def poll(bot: Bot, inbox: Inbox, intake: Intake) -> None:
    # No offset is kept on disk: Telegram knows what was confirmed, and may restart its numbers lower.
    offset: int | None = None
    timeout, failures = 0 if intake.waiting else _POLL_SECONDS, 0
    #: Behind an update that is not confirmed, those that were dealt with come again.
    added: set[int] = set()
    while True:
        try:
            parameters = {"offset": offset, "timeout": timeout, "allowed_updates": ALLOWED_UPDATES}
            batch = await bot.api.call("getUpdates", parameters, patience=_POLL_SECONDS + 15)
            updates = [update for update in batch if is_update(update)]
            if len(updates) < len(batch):
                bot.context.log.warning("Skipped an update that has no id.")
            added &= {update["update_id"] for update in updates}
            for update in updates:
                if update["update_id"] not in added:
                    await intake.add(update)
                    added.add(update["update_id"])
            await intake.advance()
            if len(batch) >= _FULL_BATCH and any(map(intake.is_unstored, updates)):
                # Telegram shows nothing further until these are confirmed.
                await intake.keep()
        except (Refusal, Unavailable, BusError) as error:
            pause, problem = min(2.0**failures, _LONGEST_PAUSE), str(error)
            # A short poll shows at once that the trouble is over, but it would never meet a rival.
            timeout, failures = 0, min(failures + 1, 10)
            if isinstance(error, TooMany):
                pause = error.retry_after
            elif isinstance(error, Refusal):
                if error.code != 409:
                    raise
                if error.says("webhook"):
                    problem = f"{WEBHOOK} {WEBHOOK_CURE}"
                else:
                    problem, timeout = f"{RIVAL} {RIVAL_CURE}", _POLL_SECONDS
            bot.context.report(problem)
            await bot.clock.sleep(pause)
            continue
        if failures:
            bot.context.report(None)
            inbox.wake()
        timeout, failures = 0 if intake.waiting else _POLL_SECONDS, 0
        if updates:
            unstored = (update["update_id"] for update in updates if intake.is_unstored(update))
            offset = next(unstored, updates[-1]["update_id"] + 1)
        if intake.waiting or (batch and not updates):
            await intake.rest()
