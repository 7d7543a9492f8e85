"""Builds an attrs class from a table, and collects every mistake on the way."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import attrs

from agentmesh.config import variables
from agentmesh.config.env_file import EnvFile
from agentmesh.config.rules import check_value
from agentmesh.config.shapes import Fitter, annotation_of, expected, mentions, shown
from agentmesh.errors import ConfigError, describe, nearest
from agentmesh.redaction import redact
from agentmesh.settings import NatsSettings

T = TypeVar("T")


def build(cls: type[T], table: Mapping[str, Any], where: str) -> T:
    """``cls(**table)``, checked as strictly as mesh.toml. Text is taken as it is, with no variables."""
    reader = Reader()
    built = reader.read(cls, table, where)
    if built is None or reader.problems:
        raise ConfigError(*reader.problems)
    return built


def keys_of(cls: type) -> dict[str, attrs.Attribute[Any]]:
    return {field.alias: field for field in attrs.fields(cls) if field.init} if attrs.has(cls) else {}


def key_path(where: str, key: object) -> str:
    """The key as TOML would write it."""
    name = key if isinstance(key, str) and re.fullmatch(r"[\w-]+", key) else repr(key)
    return f"{where}.{name}" if where else name


class _Reported(Exception):
    """The value is unusable, and all that there is to say about it has been said."""


@attrs.define
class Reader:
    """A reader of tables, with the mistakes and the secret variables that it has met."""

    #: The folder of the file. None for values from Python, which have no variables and keep their paths.
    base_dir: Path | None = None
    env: EnvFile = attrs.Factory(EnvFile)
    problems: list[str] = attrs.Factory(list)
    secret_variables: set[str] = attrs.Factory(set)

    def report(self, where: str, problem: str) -> None:
        sentence = problem if problem.endswith((".", "?")) else f"{problem}."
        self.problems.append(redact(f"{where}: {sentence}" if where else sentence))

    def is_table(self, value: object, where: str) -> bool:
        if not isinstance(value, Mapping):
            self.report(where, f"expected a table, got {'text' if isinstance(value, str) else shown(value)}")
        return isinstance(value, Mapping)

    def check_keys(self, table: Mapping[str, Any], valid: Collection[str], where: str) -> None:
        for key in table:
            if key not in valid:
                self.report(key_path(where, key), f"unknown key. {nearest(str(key), valid)}")

    def expand(self, value: Any, where: str, *, needed: bool = True) -> Any:
        """The value with its variables replaced. None if that failed, which is a mistake only if needed."""
        faults: list[str] = []
        value = variables.expand(value, self.env, faults)
        for fault in dict.fromkeys(faults) if needed else ():
            self.report(where, fault)
        return None if faults and needed else value

    def read(self, cls: type[T], table: Any, where: str, *, needed: bool = True) -> T | None:
        """The instance, with defaults in place of wrong values so that checks can go on; or None."""
        if not self.is_table(table, where):
            return None
        fields = keys_of(cls)
        self.check_keys(table, fields, where)
        # First, so that no message about another key can show a secret.
        for key in fields.keys() & table.keys():
            if fields[key].repr is False:
                self._hide(cls, key, table[key])
        arguments = {}
        for key, field in fields.items():
            if key in table:
                with suppress(_Reported):
                    arguments[key] = self._read_value(cls, field, table[key], key_path(where, key), needed)
            elif field.default is attrs.NOTHING:
                self.report(key_path(where, key), f"missing; expected {expected(annotation_of(cls, field))}")
        if any(field.default is attrs.NOTHING and key not in arguments for key, field in fields.items()):
            return None
        try:
            return cls(**arguments)
        except Exception as error:
            # With a value left out, the class may complain of the default that took its place.
            if all(key in arguments for key in fields.keys() & table.keys()):
                secrets = [value for key, value in arguments.items() if fields[key].repr is False]
                self.report(where, _without(secrets, _complaint(error)))
            return None

    def _hide(self, cls: type, key: str, written: Any) -> None:
        value = variables.expand(written, self.env, []) if self.base_dir else written
        if (cls, key) == (NatsSettings, "url"):
            # Only its credentials are secret: messages must be able to say which server is away.
            urls = (url for _, url in variables.strings_in(value))
            value = [url.rpartition("@")[0].rpartition(":")[2].lstrip("/") for url in urls if "@" in url]
            if not value:
                return
        variables.hide_value(value)
        if self.base_dir:
            self.secret_variables |= variables.hide_variables(written, self.env)

    def _read_value(
        self, cls: type, field: attrs.Attribute[Any], value: Any, where: str, needed: bool
    ) -> Any:
        # A nested class replaces the variables of its own table.
        if self.base_dir and not mentions(annotation_of(cls, field), attrs.has):
            value = self.expand(value, where, needed=needed)
            if value is None and field.name == "may_call":
                return ()  # Its default would allow everyone.
            if value is None:
                raise _Reported

        def nested(inner: type, table: Any) -> Any:
            known = len(self.problems)
            built: Any = self.read(inner, table, where, needed=needed)
            if built is None or len(self.problems) > known:
                raise _Reported
            return built

        try:
            return _checked(cls, field, value, Fitter(self.base_dir, nested))
        except _Reported:
            raise
        except Exception as error:
            if needed or not isinstance(value, variables.Expanded):
                complaint = _complaint(error)
                self.report(where, _without(value, complaint) if field.repr is False else complaint)
            raise _Reported from None


def _checked(cls: type, field: attrs.Attribute[Any], value: Any, fitter: Fitter) -> Any:
    """The argument for the constructor, which runs the converter and the validator again."""
    annotation = annotation_of(cls, field)
    if field.converter is None:
        value = final = fitter.fit(value, annotation)
    else:
        if isinstance(value, Iterator):
            value = list(value)
        # The annotation describes what the converter gives, which need not be what it takes.
        if isinstance(value, variables.Expanded):
            with suppress(ValueError):
                value = fitter.fit(value, annotation)
        if mentions(annotation, lambda kind: kind is Path):
            value = _with_paths(value, fitter)
        value = variables.plain(value)
        converter: Any = field.converter
        if isinstance(converter, attrs.Converter):
            return value  # It may need the instance.
        final = fitter.fit(converter(value), annotation)
    check_value(cls, field.name, final)
    if field.validator:
        # One that looks at other fields has to wait for the instance.
        with suppress(AttributeError):
            field.validator(None, field, final)
    return variables.plain(value)


def _with_paths(value: Any, fitter: Fitter) -> Any:
    if isinstance(value, list | tuple):
        return [_with_paths(item, fitter) for item in value]
    return fitter.fit(value, Path) if isinstance(value, str) else value


def _complaint(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError) and error.args:
        # The validators of attrs put the field and the value after the message.
        return str(error.args[0])
    return describe(error)


def _without(secret: object, complaint: str) -> str:
    """The complaint with no trace of the value, even of one too short or too wrong to be registered."""
    complaint = re.sub(r",? \(?got .*", "", complaint, flags=re.DOTALL)
    texts = {text for _, text in variables.strings_in(secret)} | {str(secret)}
    for text in sorted(filter(None, texts), key=len, reverse=True):
        for form in (text, repr(text)[1:-1]):
            complaint = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", complaint)
    return complaint
