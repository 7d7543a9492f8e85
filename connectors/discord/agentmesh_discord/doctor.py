"""What ``agentmesh doctor`` finds out about a bot. It changes nothing and starts no session."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from agentmesh.connector import Finding
from agentmesh_discord.api import Json, Refusal
from agentmesh_discord.bot import Bot
from agentmesh_discord.connection import INTENT_CURE

NO_CONTENT = Finding(
    "warning",
    "The Message Content intent is off, so in a group the bot reads only messages that mention it.",
    INTENT_CURE,
)

_ADMINISTRATOR = 1 << 3
_NEEDED = {"View Channel": 1 << 10, "Send Messages": 1 << 11}
_WANTED = {
    "Attach Files": 1 << 15,
    "Read Message History": 1 << 16,
    "Manage Webhooks": 1 << 29,
    "Send Messages in Threads": 1 << 38,
}


async def examine(bot: Bot, groups: Sequence[str]) -> list[Finding]:
    findings = [Finding("ok", f"Signed in as @{bot.handle}.")]
    if groups and not bot.reads_content:
        findings.append(NO_CONTENT)
    return findings + [await _group(bot, group) for group in groups]


async def _group(bot: Bot, group: str) -> Finding:
    try:
        place = await bot.place_of(group)
        if place.thread or not place.guild:
            cure = (
                f"Put its channel, {place.group}, in `groups`."
                if place.thread
                else "Take it out of `groups`."
            )
            return Finding("error", f"{group} is a thread or a direct chat, not a server's channel.", cure)
        granted = await _permissions(bot, place.guild, group)
    except Refusal as refusal:
        if refusal.status not in (403, 404):
            raise
        wanted = sum((_NEEDED | _WANTED).values())
        invitation = (
            f"https://discord.com/oauth2/authorize?client_id={bot.application}&scope=bot&permissions={wanted}"
        )
        cure = f"`groups` takes a channel's id, not a server's. To invite the bot, open {invitation}"
        return Finding("error", f"@{bot.handle} can't see channel {group}.", cure)
    missing = [name for name, bit in (_NEEDED | _WANTED).items() if not granted & bit]
    if not missing:
        return Finding("ok", f"@{bot.handle} has all that it needs in channel {group}.")
    return Finding(
        "error" if _NEEDED.keys() & missing else "warning",
        f"In channel {group}, @{bot.handle} lacks: {', '.join(missing)}.",
        "Grant that to the bot's role, in the settings of the server or of the channel.",
    )


async def _permissions(bot: Bot, guild: str, group: str) -> int:
    """Those of its roles, then the channel's exceptions: for everyone, for its roles, and for itself."""
    held = (await bot.api.call(guild, "GET", f"/guilds/{guild}/members/{bot.id}"))["roles"]
    roles = await bot.api.call(guild, "GET", f"/guilds/{guild}/roles")
    exceptions = (await bot.api.call(group, "GET", f"/channels/{group}")).get("permission_overwrites", [])

    def bits(records: list[Json], ids: Sequence[str], key: str) -> int:
        return reduce(or_, (int(record[key]) for record in records if record["id"] in ids), 0)

    # The role of everyone has the server's id.
    if (granted := bits(roles, [guild, *held], "permissions")) & _ADMINISTRATOR:
        return ~0
    for ids in ([guild], held, [bot.id]):
        granted = granted & ~bits(exceptions, ids, "deny") | bits(exceptions, ids, "allow")
    return granted
