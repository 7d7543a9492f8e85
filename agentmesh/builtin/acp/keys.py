"""Converters and validators for the keys of agents that are programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from agentmesh import values


def command_line(value: str | Sequence[str]) -> tuple[str, ...]:
    command = values.strings(value)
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
    if isinstance(value, bool) or not isinstance(value, int | float) or value <= 0:
        raise ValueError(f"expected a number above 0, got {value!r}")
