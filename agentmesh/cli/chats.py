"""The chat channels that ``agentmesh init`` asks for, and their tables."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import attrs
import typer

from agentmesh.cli import output
from agentmesh.cli.starter import toml_value
from agentmesh.config.discovery import connector_types, load_connector
from agentmesh.connector import ChannelConnector, Setup
from agentmesh.errors import ConfigError, UsageError, nearest
from agentmesh.hosts import Secret

_BETWEEN = re.compile(r"[\s,，]+")


@attrs.frozen
class Chat:
    """A channel to write, with what the person has said of it."""

    type: str
    setup: Setup
    keys: Mapping[str, str] = attrs.Factory(dict)
    allow: Sequence[str] = ()

    @property
    def secrets(self) -> list[Secret]:
        """The keys that come from variables."""
        return [Secret(key=key, variable=self._variable(key), meaning=m) for key, m in self._unknown.items()]

    def table(self, agent: str) -> str:
        return "\n".join(
            [
                f"[channels.{self.type}]",
                f"type = {toml_value(self.type)}",
                *(f"{key} = {toml_value(value)}" for key, value in self.keys.items()),
                *(f'{key} = "${{{self._variable(key)}}}"' for key in self._unknown),
                f"agent = {toml_value(agent)}",
                f"allow = {toml_value(list(self.allow))}  # Add {self.setup.allow}.",
                f"# Nobody else is heard, but for those who get a code from `agentmesh invite {self.type}`.",
                "groups = []  # The ids of the groups in which they are heard.",
                'follow_up = "2m"  # For so long after an answer in a group, no mention is needed.\n',
            ]
        )

    @property
    def _unknown(self) -> dict[str, str]:
        unasked = {key: meaning for key, meaning in self.setup.keys.items() if key not in self.keys}
        return unasked | dict(self.setup.secrets)

    def _variable(self, key: str) -> str:
        return re.sub(r"\W", "_", f"{self.type}_{key}").upper()


def choose(types: Sequence[str], may_ask: bool) -> list[Chat]:
    """Those that were named; with none, those that the person at the terminal names."""
    offered = _offered() if types or may_ask else {}
    chosen = _known(types, offered, "--chat: ")
    while may_ask and not types:
        try:
            chosen = _known([_ask(f"Chats to add, of {', '.join(offered)} (Enter adds none)")], offered, "")
            break
        except UsageError as error:
            output.say((str(error), "yellow"))
    return [_filled(type, offered[type]) if may_ask else Chat(type, offered[type]) for type in chosen]


def _offered() -> dict[str, Setup]:
    offered = {}
    for type in connector_types():
        # One whose extra is missing has nothing to offer.
        with suppress(ConfigError):
            if issubclass(connector := load_connector(type), ChannelConnector) and connector.setup:
                offered[type] = connector.setup
    return offered


def _known(given: Sequence[str], offered: Mapping[str, Setup], where: str) -> list[str]:
    types = dict.fromkeys(word for words in given for word in _BETWEEN.split(words.lower()) if word)
    for type in types:
        if type not in offered:
            raise UsageError(f"{where}There is no chat {type[:80]!r}. {nearest(type[:80], offered)}")
    return list(types)


def _filled(type: str, setup: Setup) -> Chat:
    keys = {key: _ask(f"{setup.title}: {meaning}") for key, meaning in setup.keys.items()}
    allow = _BETWEEN.split(_ask(f"{setup.title}: {setup.allow} (Enter leaves it to `agentmesh invite`)"))
    return Chat(type, setup, {key: value for key, value in keys.items() if value}, [*filter(None, allow)])


def _ask(question: str) -> str:
    return str(typer.prompt(question, default="", show_default=False)).strip()
