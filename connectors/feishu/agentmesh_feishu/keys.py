"""Converters for the channel's keys."""

from __future__ import annotations

from agentmesh.kit.http import a_url
from agentmesh.kit.keys import Ids, credential, ids


def app_id(value: str) -> str:
    return credential(
        value, r"cli_\w+", "the App ID from the developer console, which begins with cli_", secret=False
    )


def app_secret(value: str) -> str:
    return credential(value, r"(?!cli_)[\w-]+", "the App Secret from the developer console")


def user_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, r"ou_[A-Za-z0-9_-]+", "an id that begins with ou_, as the log shows it")


def group_ids(given: Ids) -> tuple[str, ...]:
    return ids(given, r"oc_[A-Za-z0-9_-]+", "an id that begins with oc_, as the log shows it")


def base_url(value: str) -> str:
    return a_url(value).rstrip("/").removesuffix("/open-apis")
