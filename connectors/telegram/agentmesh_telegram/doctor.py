"""What ``agentmesh doctor`` finds out about a bot. It changes nothing and confirms no update."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from urllib.parse import urlsplit

from agentmesh.connector import Finding, Unavailable
from agentmesh_telegram.api import Api, Json, Refusal
from agentmesh_telegram.polling import RIVAL, RIVAL_CURE, WEBHOOK, WEBHOOK_CURE

#: How long a rival has to poll again, which is the only sign of it.
_PROBE_SECONDS = 6


async def examine(
    api: Api, groups: Sequence[str], webhook_url: str | None, *, may_poll: bool
) -> AsyncIterator[Finding]:
    try:
        me = await api.call("getMe")
        yield Finding("ok", f"Signed in as @{me['username']}.")
        for group in groups:
            yield await _group(api, me, int(group))
        hook = await api.call("getWebhookInfo")
        if webhook_url:
            yield _webhook(hook, webhook_url)
        elif hook["url"]:
            yield Finding("error", f"{WEBHOOK} It points to {_host(hook['url'])}.", WEBHOOK_CURE)
        elif may_poll:
            yield await _rival(api)
    except Refusal as refusal:
        if refusal.code == 401:
            yield Finding("error", "The token is wrong or revoked.", "Copy it from @BotFather into `token`.")
        else:
            yield Finding("error", str(refusal), "Check `base_url` and `token`.")
    except Unavailable as error:
        yield Finding("error", str(error), "If Telegram is blocked on this network, set `proxy`.")


async def _group(api: Api, me: Json, group: int) -> Finding:
    bot = f"@{me['username']}"
    try:
        status = (await api.call("getChatMember", {"chat_id": group, "user_id": me["id"]}))["status"]
    except Refusal as refusal:
        if refusal.migrate_to not in (None, group):
            return await _group(api, me, refusal.migrate_to)
        if refusal.code not in (400, 403):
            raise
        status = "left"
    if status in ("left", "kicked"):
        return Finding("error", f"{bot} is not in group {group}.", "Add it there, or correct `groups`.")
    if status != "administrator" and not me.get("can_read_all_group_messages"):
        return Finding(
            "warning",
            f"Privacy mode is on, so messages that mention {bot} in group {group} don't reach it.",
            "Send /setprivacy to @BotFather and choose Disable, then remove the bot from the group and "
            "add it again. Or make it an admin of the group.",
        )
    return Finding("ok", f"{bot} is in group {group} and may read its messages.")


def _webhook(hook: Json, url: str) -> Finding:
    if hook["url"] not in ("", url):
        return Finding(
            "warning",
            f"The bot's webhook points to {_host(hook['url'])}, and the mesh will replace it.",
            "If another program needs it, make a bot for the mesh alone.",
        )
    if hook.get("pending_update_count") and hook.get("last_error_message"):
        return Finding(
            "warning",
            f"Telegram can't deliver to the webhook: {hook['last_error_message']}",
            "Start the mesh, and see that `webhook_url` leads to `webhook_listen`.",
        )
    return Finding("ok", "Telegram reports no trouble with the webhook.")


async def _rival(api: Api) -> Finding:
    try:
        # With no offset and no `allowed_updates`, the other program loses nothing.
        unread = await api.call("getUpdates", {"limit": 1, "timeout": _PROBE_SECONDS})
    except Refusal as refusal:
        if refusal.code != 409:
            raise
        return Finding("warning", RIVAL, f"If it is this mesh, all is well. If not: {RIVAL_CURE}")
    return Finding("ok", "Messages are waiting for the mesh." if unread else "No other poller showed itself.")


def _host(url: str) -> str:
    """The rest of a webhook's address often holds a secret."""
    return urlsplit(url).hostname or "another address"
