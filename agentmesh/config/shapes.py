"""Makes a value fit a type annotation, strictly: "3" is not a number and 1 is not true."""

from __future__ import annotations

import inspect
import math
import re
import sys
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from os import PathLike
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs

from agentmesh.config.source import BACKSLASH_CURE
from agentmesh.config.variables import Expanded
from agentmesh.errors import nearest

_BOOLEANS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    Path: "a path",
}
_LISTS: dict[object, type] = {
    **dict.fromkeys((tuple, abc.Sequence, abc.Collection, abc.Iterable), tuple),
    **dict.fromkeys((frozenset, abc.Set), frozenset),
    list: list,
    set: set,
}
_TABLES = (dict, abc.Mapping, abc.MutableMapping)
# What TOML makes of "C:\temp" and ".\new".
_MANGLED_PATH = re.compile(r"^(?:[A-Za-z]:|\.\.?)[\b\t\n\f\r]\w")


def annotation_of(cls: type, field: attrs.Attribute[Any]) -> Any:
    """The field's type. Each is resolved alone, as another may name what only a type checker imports."""
    owner = next((base for base in cls.__mro__ if field.name in inspect.get_annotations(base)), cls)
    holder = SimpleNamespace(__annotations__={"value": field.type or Any})
    try:
        return get_type_hints(holder, vars(sys.modules[owner.__module__]))["value"]
    except (NameError, AttributeError, KeyError, TypeError):
        return Any


def mentions(annotation: Any, test: Callable[[Any], bool]) -> bool:
    """Whether a class that passes the test occurs anywhere in the annotation."""
    if isinstance(annotation, type) and test(annotation):
        return True
    return any(mentions(argument, test) for argument in get_args(annotation))


def expected(annotation: Any) -> str:
    """The annotation in a user's words."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(expected(one) for one in arguments if one is not NoneType))
    if kind is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if kind in _LISTS:
        return "a list"
    if kind in _TABLES or attrs.has(kind):
        return "a table"
    return _NOUNS.get(kind, "a value" if kind is Any else f"a {getattr(kind, '__name__', kind)}")


def shown(value: object) -> str:
    """A wrong value for a message. A list or a table may hold a secret, so it is only named."""
    if isinstance(value, abc.Mapping):
        return "a table"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, bool):
        return str(value).lower()
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else f"a value of {len(text)} characters"


@attrs.frozen
class Fitter:
    """A converter of values to their annotated types. Its ``ValueError`` says what was expected."""

    #: What paths are relative to. None leaves them as they are.
    base_dir: Path | None
    #: Builds a nested attrs class from its table.
    nested: Callable[[type, Any], Any]

    def fit(self, value: Any, annotation: Any) -> Any:
        kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if kind in (Union, UnionType):
            return self._fit_union(value, annotation)
        if kind is Literal:
            return _choose(value, {choice: choice for choice in arguments})
        if kind in _LISTS:
            if isinstance(value, list | tuple | set | frozenset):
                return _LISTS[kind](self._fit_items(list(value), kind, arguments))
        elif kind in _TABLES:
            if isinstance(value, abc.Mapping):
                inner = arguments[1] if arguments else Any
                return {key: self._fit_part(item, inner, f"for {key!r}") for key, item in value.items()}
        elif kind is Path:
            if isinstance(value, str | PathLike) and value != "":
                return self._path(value)
        elif kind in _NOUNS:
            if (scalar := _scalar(value, kind)) is not None:
                return scalar
        elif kind is Any or not isinstance(kind, type) or _is_instance(value, kind):
            return value
        elif issubclass(kind, Enum):
            return _choose(value, {member.value: member for member in kind})
        elif attrs.has(kind) and isinstance(value, abc.Mapping):
            return self.nested(kind, value)
        raise ValueError(f"expected {expected(annotation)}, got {shown(value)}")

    def _fit_union(self, value: Any, annotation: Any) -> Any:
        choices = [choice for choice in get_args(annotation) if choice is not NoneType]
        if value is None and NoneType in get_args(annotation):
            return None
        if len(choices) == 1:
            return self.fit(value, choices[0])
        for choice in choices:
            with suppress(ValueError):
                return self.fit(value, choice)
        raise ValueError(f"expected {expected(annotation)}, got {shown(value)}")

    def _fit_items(self, items: list[Any], kind: object, arguments: tuple[Any, ...]) -> list[Any]:
        if kind is not tuple or not arguments or arguments[-1] is ...:
            arguments = (arguments[0] if arguments else Any,) * len(items)
        if len(arguments) != len(items):
            raise ValueError(f"expected a list of {len(arguments)}, got one of {len(items)}")
        return [self._fit_part(item, arguments[i], f"in item {i + 1}") for i, item in enumerate(items)]

    def _fit_part(self, value: Any, annotation: Any, place: str) -> Any:
        try:
            return self.fit(value, annotation)
        except ValueError as error:
            raise ValueError(f"{place}, {error}") from None

    def _path(self, value: str | PathLike[str]) -> Path:
        if re.search(r"[\x00-\x1f]", str(value)):
            raise ValueError(f"the path holds a control character. {BACKSLASH_CURE}")
        try:
            path = Path(str(value) if isinstance(value, str) else value).expanduser()
        except RuntimeError:
            raise ValueError(
                f"the home folder in {shown(value)} is unknown. Write ~/ or the full path"
            ) from None
        return self.base_dir / path if self.base_dir else path


def _is_instance(value: object, kind: type) -> bool:
    try:
        return isinstance(value, kind)
    except TypeError:
        # A protocol or a TypedDict can't be checked.
        return True


def _scalar(value: Any, kind: type) -> Any:
    """The value as a str, bool, int or float; None if it is not one."""
    if kind is str:
        if isinstance(value, str) and _MANGLED_PATH.match(value):
            raise ValueError(f"a backslash was read as an escape. {BACKSLASH_CURE}")
        return str(value) if isinstance(value, str) else None
    if isinstance(value, Expanded):
        try:
            value = _BOOLEANS[value.strip().lower()] if kind is bool else kind(value)
        except (KeyError, ValueError):
            return None
    if isinstance(value, bool) or kind is bool:
        return value if isinstance(value, bool) and kind is bool else None
    if kind is float and isinstance(value, int | float):
        return float(value) if abs(value) <= sys.float_info.max and not math.isnan(value) else None
    return value if isinstance(value, int) else None


def _choose(value: object, choices: dict[Any, Any]) -> Any:
    for written, choice in choices.items():
        if isinstance(value, Expanded) and value == str(written):
            return choice
        if value == written and isinstance(value, bool) == isinstance(written, bool):
            return choice
    raise ValueError(f"{shown(value)} is not a choice. {nearest(str(value)[:80], map(str, choices))}")
