"""A reply of a given type: what its agent is told, and how its text becomes the value."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
import pydantic

from agentmesh.errors import UsageError

_FENCED = re.compile(r"^ {0,3}```[ \w]*+\r?\n(.*?)^ {0,3}```", re.MULTILINE | re.DOTALL)
_OPENING = re.compile(r"[\[{]")
_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)
# Each try may read the rest of the text.
_MOST_TRIES = 20
_LONGEST_QUOTATION = 20_000
_LONGEST_ERROR = 2000


class Misfit(Exception):
    """A reply is not of the type that was asked for. Its text says why."""

    def notice(self, agent: str) -> str:
        return f"{agent}'s reply is not of the type that was asked for: {self}"


class Shape:
    """The type that ``output=`` names."""

    def __init__(self, output: Any) -> None:
        try:
            self._decode, schema = _reader_of(output)
        except (TypeError, NameError, pydantic.PydanticUserError) as error:
            raise UsageError(f"output: {output!r:.80} is not a type that JSON can hold: {error}") from None
        self._schema = json.dumps(schema, ensure_ascii=False)

    def request(self, text: str) -> str:
        if not isinstance(text, str):
            raise UsageError(f"A message's text must be a str, not {type(text).__name__}.")
        # In a code block, an @ in the reply wakes nobody.
        told = "Your final reply must be one JSON value in a code block, fitting this JSON Schema:"
        return f"{text}\n\n{told}\n```json\n{self._schema}\n```"

    def second_request(self, text: str, reply: str, misfit: Misfit) -> str:
        """It has the request again, since an agent may keep no history."""
        quoted = "".join(f"\n> {line}" for line in reply[:_LONGEST_QUOTATION].splitlines())
        return f"{self.request(text)}\n\nYour last reply did not fit: {misfit}\n{quoted}".rstrip()

    def parse(self, reply: str) -> Any:
        errors = []
        for candidate in islice(_candidates(reply), _MOST_TRIES):
            try:
                return self._decode(candidate.encode(errors="replace"))
            except (msgspec.ValidationError, pydantic.ValidationError) as error:
                errors.append((len(candidate), str(error)))
            except (msgspec.DecodeError, RecursionError):
                continue
        raise Misfit(max(errors)[1][:_LONGEST_ERROR] if errors else "It holds no valid JSON.")


def _candidates(reply: str) -> Iterator[str]:
    """The whole, each code block from the last, and else each object or list among the words."""
    yield reply
    if blocks := _FENCED.findall(reply) if reply.count("```") <= 2 * _MOST_TRIES else []:
        yield from reversed(blocks)
        return
    found: list[str] = []
    at = 0
    while len(found) < _MOST_TRIES and (opening := _OPENING.search(reply, at)):
        at = len(reply)
        # After a value that is broken, what lies inside it must not pass for the whole.
        with suppress(RecursionError):
            try:
                at = json.JSONDecoder().raw_decode(reply, opening.start())[1]
            except json.JSONDecodeError as error:
                at = opening.end() if error.pos <= opening.end() else at
        found.append(reply[opening.start() : at])
    yield from sorted(found, key=len, reverse=True)


def _reader_of(output: Any) -> tuple[Callable[[bytes], Any], dict[str, Any]]:
    """The decoder and the schema. Only msgspec knows attrs, and only pydantic all of its own types."""
    if _needs_pydantic(output):
        adapter = pydantic.TypeAdapter(output)
        return lambda data: adapter.validate_json(bytes(_ANY_JSON.decode(data))), adapter.json_schema()
    definitions: dict[str, Any] = {}

    def schema_of(cls: type) -> dict[str, Any]:
        # A model's references begin at the root of the whole schema.
        part = pydantic.TypeAdapter(cls).json_schema()
        definitions.update(part.pop("$defs", {}))
        return part

    decoder = msgspec.json.Decoder(output, dec_hook=_by_pydantic)
    schema = msgspec.json.schema(output, schema_hook=schema_of)
    if definitions:
        schema["$defs"] = definitions | schema.get("$defs", {})
    return decoder.decode, schema


def _needs_pydantic(output: Any) -> bool:
    """msgspec would skip a pydantic dataclass's checks, and can't choose among models."""
    members = get_args(output)
    models = [member for member in members if hasattr(member, "__pydantic_validator__")]
    if models and get_origin(output) in (Union, UnionType) and len(set(members) - {type(None)}) > 1:
        return True
    is_dataclass = isinstance(output, type) and pydantic.dataclasses.is_pydantic_dataclass(output)
    return is_dataclass or any(map(_needs_pydantic, members))


def _by_pydantic(cls: type, value: Any) -> Any:
    """For what msgspec doesn't know, such as pydantic's models."""
    return pydantic.TypeAdapter(cls).validate_json(msgspec.json.encode(value))
