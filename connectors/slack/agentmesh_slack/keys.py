"""Converters for the channel's keys."""

from __future__ import annotations

from agentmesh.kit.http import a_url
from agentmesh.kit.keys import Ids, credential, ids

SECRETS = {
    "token": "the Bot User OAuth Token, from the app's OAuth & Permissions",
    "app_token": "an App-Level Token, from the app's Basic Information",
}


def token(value: str) -> str:
    return credential(value, r"xoxb-[!-~]+", f"{SECRETS['token']}, which begins with xoxb-")


def app_token(value: str) -> str:
    return credential(value, r"xapp-[!-~]+", f"{SECRETS['app_token']}, which begins with xapp-")


def user_ids(given: Ids) -> tuple[str, ...]:
    return ids(
        given, r"[UW][A-Z0-9]{2,}", "an id such as U012ABC3DEF (Copy member ID, in the profile's menu)"
    )


def group_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, r"[CG][A-Z0-9]{2,}", "an id such as C012ABC3DEF (at the foot of the channel's details)")


def bot_ids(given: Ids) -> tuple[str, ...]:
    return ids(
        given, r"B[A-Z0-9]{2,}", "a bot's id such as B012ABC3DEF (the log shows it when the bot is ignored)"
    )


def base_url(value: str) -> str:
    return a_url(value).rstrip("/")
