"""Converters for the values of mesh.toml keys. Each raises ValueError saying what it expected."""

from __future__ import annotations

import ipaddress
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from urllib.parse import urlsplit

__all__ = [
    "an_id",
    "byte_size",
    "command_line",
    "duration_text",
    "host_and_port",
    "is_loopback",
    "optional_path",
    "positive",
    "seconds",
    "span_text",
    "strings",
    "user_path",
    "variables",
]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


def _quantity(value: object, units: dict[str, float] | dict[str, int], expected: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return float(value)
    if isinstance(value, str) and (match := _QUANTITY.fullmatch(value.lower())) and match[2] in units:
        return float(match[1]) * units[match[2]]
    raise ValueError(f"expected {expected}, got {value!r}")


def seconds(value: float | str) -> float:
    return _quantity(value, _SECONDS, 'seconds, or a duration such as "90s", "30m" or "7d"')


def optional_seconds(value: float | str | None) -> float | None:
    return None if value is None else seconds(value)


def byte_size(value: int | str) -> int:
    return int(_quantity(value, _BYTES, 'bytes, or a size such as "500MB" or "10GB"'))


def an_id(value: int | str) -> str:
    """Ids may be written as numbers or strings, and are always compared as strings."""
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError(f"expected an id (a whole number or a string), got {value!r}")
    return str(value)


def optional_id(value: int | str | None) -> str | None:
    return None if value is None else an_id(value)


def strings(values: Iterable[int | str] | int | str) -> tuple[str, ...]:
    """A list of names or ids. A single one stands for a list of one."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (an_id(values),)
    if isinstance(values, dict):
        raise ValueError("expected a list, got a table")
    return tuple(an_id(value) for value in values)


def optional_strings(values: Iterable[int | str] | int | str | None) -> tuple[str, ...] | None:
    return None if values is None else strings(values)


def user_path(value: str | PathLike[str]) -> Path:
    """Expands ``~``. Unlike ``Path.expanduser``, it leaves an unknown user's as it is and never raises."""
    return Path(os.path.expanduser(value))  # noqa: PTH111


def optional_path(value: str | PathLike[str] | None) -> Path | None:
    if value is not None and not isinstance(value, str | PathLike):
        raise ValueError(f"expected a path, got {value!r}")
    return None if value is None else user_path(value)


def command_line(value: str | Sequence[str]) -> tuple[str, ...]:
    command = strings(value)
    if not command or not command[0] or "\0" in "".join(command):
        raise ValueError('expected a program and its arguments, such as ["program", "--option"]')
    return command


def variables(value: Mapping[str, str]) -> Mapping[str, str]:
    # The values may be secrets, so the message shows none.
    if not isinstance(value, Mapping) or not all(
        isinstance(text, str) and "=" not in name and "\0" not in name + text for name, text in value.items()
    ):
        raise ValueError('expected a table of strings, such as { NAME = "value" }')
    return dict(value)


def positive(instance: object, attribute: object, value: float) -> None:
    """An attrs validator."""
    if isinstance(value, bool) or not isinstance(value, int | float) or value <= 0:
        raise ValueError(f"expected a number above 0, got {value!r}")


def host_and_port(address: str) -> tuple[str, int]:
    """Splits "127.0.0.1:8750" or "[::1]:8750". With no host it is loopback."""
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit()) or int(port) > 65535 or "/" in host:
        raise ValueError(f'expected an address such as "127.0.0.1:8750", got {address!r}')
    return host.strip("[]") or "127.0.0.1", int(port)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def duration_text(duration: float) -> str:
    """A duration as mesh.toml would write it."""
    for unit in "dhm":
        if duration >= _SECONDS[unit] and duration % _SECONDS[unit] == 0:
            return f"{duration / _SECONDS[unit]:g}{unit}"
    return f"{duration:g}s"


def span_text(duration: float) -> str:
    """A duration as a person would say it: in one unit, rounded."""
    units = (("d", "day"), ("h", "hour"), ("m", "minute"))
    unit, name = next((pair for pair in units if duration >= 2 * _SECONDS[pair[0]]), ("s", "second"))
    count = max(0, round(duration / _SECONDS[unit]))
    return f"{count} {name}{'s' * (count != 1)}"
