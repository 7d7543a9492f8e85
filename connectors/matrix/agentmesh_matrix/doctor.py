"""What ``agentmesh doctor`` finds out about a bot. It changes nothing."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

from agentmesh.connector import Finding, Unavailable
from agentmesh_matrix.api import TOKEN_CURE, URL_CURE, Api, Json, Refusal, SignedOut
from agentmesh_matrix.reader import ENCRYPTED, ENCRYPTED_CURE


async def examine(api: Api, groups: Sequence[str], allow: Sequence[str]) -> AsyncIterator[Finding]:
    try:
        me = (await api.get("account", "whoami"))["user_id"]
        yield Finding("ok", f"Signed in as {me}.")
        if me in allow:
            yield Finding(
                "error",
                f"The token is that of {me}, who is in `allow`. The bot never hears its own account.",
                "Make an account for the bot alone, and put its access token into `token`.",
            )
        joined = (await api.get("joined_rooms"))["joined_rooms"]
        for room in groups:
            if room in joined:
                yield await _group(api, me, room)
            else:
                cure = "Invite it there, and it joins once the mesh runs. Or correct `groups`."
                yield Finding("warning", f"{me} is not in room {room}.", cure)
    except SignedOut:
        yield Finding("error", "The token is wrong, or its session was logged out.", TOKEN_CURE)
    except (Refusal, Unavailable) as error:
        yield Finding("error", str(error).removesuffix(URL_CURE).strip(), URL_CURE)


async def _group(api: Api, me: str, room: str) -> Finding:
    if await _state(api, room, "m.room.encryption"):
        return Finding("error", f"Room {room} {ENCRYPTED}", ENCRYPTED_CURE)
    if successor := (await _state(api, room, "m.room.tombstone")).get("replacement_room"):
        return Finding(
            "error", f"Room {room} was replaced.", f"Put {successor!r} into `groups`, and invite the bot."
        )
    levels = await _state(api, room, "m.room.power_levels")
    needed = levels.get("events", {}).get("m.room.message", levels.get("events_default", 0))
    if int(levels.get("users", {}).get(me, levels.get("users_default", 0))) < int(needed):
        return Finding("warning", f"{me} may not post in room {room}.", f"Give it the power level {needed}.")
    return Finding("ok", f"{me} is in room {room}, and may read and post.")


async def _state(api: Api, room: str, kind: str) -> Json:
    try:
        return await api.get("rooms", room, "state", kind)
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return {}
