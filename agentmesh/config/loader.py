"""Turns mesh.toml into a ``Config``."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import attrs

from agentmesh import values
from agentmesh.config.discovery import connector_types, load_connector
from agentmesh.config.env_file import EnvFile, has_lent, is_inherited
from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.config.references import cross_check, is_shared
from agentmesh.config.source import find_config, read_toml
from agentmesh.config.tables import Reader, key_path, keys_of
from agentmesh.config.variables import hide_likely_secrets, hide_value, names_in
from agentmesh.connector import AgentConnector, ChannelConnector, Connector
from agentmesh.errors import ConfigError, describe, nearest
from agentmesh.redaction import get_logger, redact
from agentmesh.settings import (
    AgentOptions,
    ChannelOptions,
    HttpSettings,
    MeshSettings,
    NatsSettings,
    Route,
    Schedule,
)

T = TypeVar("T")

_log = get_logger(__name__)

_SECTIONS = ("mesh", "nats", "http", "agents", "channels", "routes", "schedules", "identities")
_KINDS: Mapping[str, tuple[type, type, type]] = {
    "agents": (AgentEntry, AgentOptions, AgentConnector),
    "channels": (ChannelEntry, ChannelOptions, ChannelConnector),
}


@attrs.frozen
class Overrides:
    """What a program puts in place of parts of the file. Those parts need none of their variables."""

    connectors: Mapping[str, Connector] = attrs.Factory(dict)
    mesh: Mapping[str, Any] = attrs.Factory(dict)
    nats: NatsSettings | None = None


@attrs.frozen
class Files:
    """One reading of a mesh.toml and its ``.env``."""

    path: Path
    document: dict[str, Any] = attrs.field(repr=False)
    env: EnvFile

    @classmethod
    def read(cls, path: Path) -> Files:
        document = read_toml(path)
        try:
            env = EnvFile.beside(path)
        except ConfigError as error:
            if not all(map(is_inherited, names_in(document))):
                raise
            # It may be another program's file, which must not stop a mesh that asks nothing of it.
            outcome = "The values that .env gave earlier stay." if has_lent(path) else "None of .env is used."
            _log.warning("%s %s", outcome, error.problems[0])
            env = EnvFile()
        hide_value(env.values)
        return cls(path, document, env)

    def load(self, only: Collection[str] | None, overrides: Overrides | None = None) -> Config:
        """Leaves ``os.environ`` as it is."""
        return _Loader(self, only, overrides or Overrides()).load()


def load_config(
    path: str | Path | None, *, only: Collection[str] | None = None, overrides: Overrides | None = None
) -> Config:
    """Reads the file and its ``.env``, or raises one ``ConfigError`` with all of its mistakes.

    ``only`` names the connectors that this process runs; None means all. The others are not imported,
    and their variables need not be set.
    """
    files = Files.read(find_config(path))
    # A handler's module may read a variable as it is imported. A client runs no such code.
    with files.env.lent() if only is None or only else nullcontext():
        return files.load(only, overrides)


class _Loader:
    """One pass over a parsed mesh.toml, which turns it into a ``Config``."""

    def __init__(self, files: Files, only: Collection[str] | None, overrides: Overrides) -> None:
        self.path = files.path
        self.overrides = overrides
        self.document = files.document
        self.only = only
        self.is_client = only is not None and not only
        self.reader = Reader(files.path.parent, files.env)
        self.disabled: set[str] = set()
        self.classes: dict[str, type[Connector]] = {}

    def load(self) -> Config:
        reader, document = self.reader, self.document
        self._check_sections()
        keys = {key: value for key, value in self._section("mesh").items() if key not in self.overrides.mesh}
        mesh = reader.read(MeshSettings, keys, "mesh") or MeshSettings()
        mesh = attrs.evolve(mesh, state_dir=mesh.state_dir or self.path.parent / ".agentmesh")
        http = document.get("http")
        config = Config(
            path=self.path,
            mesh=attrs.evolve(mesh, **self.overrides.mesh),
            nats=self.overrides.nats
            or reader.read(NatsSettings, document.get("nats", {}), "nats")
            or NatsSettings(),
            http=None if http is None else reader.read(HttpSettings, http, "http", needed=not self.is_client),
            agents=self._entries("agents"),
            channels=self._entries("channels"),
            identities=self._identities(),
            secret_variables=frozenset(reader.secret_variables),
        )
        routes = self._list(Route, "routes")
        schedules = self._list(Schedule, "schedules")
        # A name that is switched off as a channel may still be in use as an agent, or the other way round.
        self.disabled -= {*config.agents, *config.channels}
        if not is_shared(config.nats):
            config = _without_disabled(config, self.disabled)
            routes = {key: route for key, route in routes.items() if route.match.account not in self.disabled}
        config = attrs.evolve(config, routes=tuple(routes.values()), schedules=tuple(schedules.values()))
        self._check_only(config)
        self._cross_check(config, {"routes": list(routes), "schedules": list(schedules)})
        if reader.problems:
            # A secret may have become known only after a problem that shows it.
            raise ConfigError(*map(redact, reader.problems))
        return config

    def _check_sections(self) -> None:
        for key in self.document:
            if key in keys_of(MeshSettings):
                self.reader.report(key, "this key belongs under [mesh]")
            else:
                self.reader.check_keys({key: None}, _SECTIONS, "")

    def _check_only(self, config: Config) -> None:
        names = [*config.agents, *config.channels]
        for where, given in (("--only", self.only or ()), ("replace", self.overrides.connectors)):
            for name in given:
                if name in self.disabled:
                    self.reader.report(where, f"{name!r} has enabled = false. Enable it, or leave it out")
                elif name not in names:
                    self.reader.report(
                        where, f"there is no agent or channel {name!r}. {nearest(name, names)}"
                    )

    def _cross_check(self, config: Config, places: Mapping[str, list[str]]) -> None:
        reported = {problem.partition(": ")[0] for problem in self.reader.problems}
        for where, problem in cross_check(config, self.disabled):
            # Entries that were left out must not shift the numbers of the others.
            where = re.sub(r"^(\w+)\[(\d+)\]", lambda entry: places[entry[1]][int(entry[2]) - 1], where)
            if where not in reported:
                self.reader.report(where, problem)

    def _section(self, name: str) -> dict[str, Any]:
        section = self.document.get(name, {})
        return section if self.reader.is_table(section, name) else {}

    def _list(self, cls: type[T], name: str) -> dict[str, T]:
        """The entries that can be read, by their place in the file."""
        tables = self.document.get(name, [])
        if not isinstance(tables, list):
            self.reader.report(name, f"expected a list of tables. Write [[{name}]], with double brackets")
            return {}
        places = ((f"{name}[{number}]", table) for number, table in enumerate(tables, 1))
        read = {at: self.reader.read(cls, table, at, needed=not self.is_client) for at, table in places}
        return {where: entry for where, entry in read.items() if entry is not None}

    def _identities(self) -> dict[str, tuple[str, ...]]:
        identities = {}
        for name, written in self._section("identities").items():
            where = key_path("identities", name)
            ids = self.reader.expand(written, where, needed=not self.is_client)
            try:
                identities[name] = values.optional_strings(ids) or ()
            except ValueError as error:
                self.reader.report(where, str(error))
        return identities

    def _entries(self, section: str) -> dict[str, Any]:
        tables = self._section(section)
        if isinstance(tables.get("type"), str):
            self.reader.report(section, f"expected a table for each name. Write [{section}.NAME]")
            return {}
        entries = {name: self._entry(section, name, table) for name, table in tables.items()}
        return {name: entry for name, entry in entries.items() if entry is not None}

    def _entry(self, section: str, name: str, table: Any) -> Any:
        entry_class, options_class, base = _KINDS[section]
        reader, where = self.reader, key_path(section, name)
        if not reader.is_table(table, where):
            return None
        is_ours = self.only is None or name in self.only
        stand_in = self.overrides.connectors.get(name) if is_ours else None
        runs_here = is_ours and stand_in is None
        if stand_in and not isinstance(stand_in, base):
            wanted = (
                "a function or an agent's connector" if base is AgentConnector else "a channel's connector"
            )
            reader.report("replace", f"{name!r} needs {wanted}")
            stand_in = None
        switch = {key: value for key, value in table.items() if key == "enabled"}
        switched: Any = reader.read(options_class, switch, where, needed=runs_here)
        if not switched.enabled:
            self.disabled.add(name)
            reader.secret_variables |= hide_likely_secrets(table, reader.env)
            return None

        type_name = self._type(table, where, runs_here)
        cls = self._class(type_name, base, where) if runs_here and type_name else None
        common_keys = keys_of(options_class)
        connector = stand_in
        if cls is None:
            reader.secret_variables |= hide_likely_secrets(table, reader.env)
        else:
            reader.check_keys(table, {"type", *common_keys, *keys_of(cls)}, where)
            connector = self._connector(cls, table, where)
        common = {key: value for key, value in table.items() if key in common_keys and key != "enabled"}
        options: Any = reader.read(options_class, common, where, needed=runs_here)
        return entry_class(name=name, type=type_name, options=options, connector=connector)

    def _type(self, table: Mapping[str, Any], where: str, runs_here: bool) -> str:
        written = table.get("type")
        name = self.reader.expand(written, f"{where}.type", needed=runs_here)
        if not isinstance(written, str) or name == "":
            fault = "missing; expected" if written is None else "expected"
            self.reader.report(f"{where}.type", f"{fault} one of {', '.join(connector_types())}")
            return ""
        return str(name or "")

    def _class(self, type_name: str, base: type, where: str) -> type[Connector] | None:
        try:
            cls = self.classes[type_name] = self.classes.get(type_name) or load_connector(type_name)
        except ConfigError as error:
            self.reader.report(f"{where}.type", str(error))
            return None
        if not issubclass(cls, base):
            kind, section = ("a channel", "channels") if base is AgentConnector else ("an agent", "agents")
            self.reader.report(f"{where}.type", f"{type_name!r} is {kind}. Move it under [{section}.NAME]")
            return None
        return cls

    def _connector(self, cls: type[Connector], table: Mapping[str, Any], where: str) -> Connector | None:
        known = len(self.reader.problems)
        keys = keys_of(cls)
        connector = self.reader.read(cls, {key: value for key, value in table.items() if key in keys}, where)
        if connector and len(self.reader.problems) == known:
            try:
                connector.verify(self.path.parent)
            except Exception as error:
                for problem in error.problems if isinstance(error, ConfigError) else [describe(error)]:
                    self.reader.report(where, problem)
        return connector


def _without_disabled(config: Config, disabled: Collection[str]) -> Config:
    """Switching a connector off takes it out of the lists of permissions too."""

    def pruned(entry: Any) -> Any:
        options = entry.options
        if options.may_call:
            options = attrs.evolve(
                options, may_call=[name for name in options.may_call if name not in disabled]
            )
        if isinstance(options, AgentOptions):
            chats = [chat for chat in options.may_post if chat.partition(":")[0] not in disabled]
            fallback = [name for name in options.fallback if name not in disabled]
            options = attrs.evolve(options, may_post=chats, fallback=fallback)
        return attrs.evolve(entry, options=options)

    return attrs.evolve(
        config,
        agents={name: pruned(entry) for name, entry in config.agents.items()},
        channels={name: pruned(entry) for name, entry in config.channels.items()},
    )
