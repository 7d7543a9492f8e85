"""Edits YAML in place. A round trip through the parser would reflow lines that need no change."""

from __future__ import annotations

import json
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from agentmesh.link import CannotLink

_Keys = tuple[str, ...]
_BY_HAND = "Merge what `agentmesh link` prints by hand."


def dump(settings: Mapping[str, Any]) -> str:
    yaml, output = YAML(), StringIO()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(settings, output)
    return output.getvalue()


def load(text: str) -> dict[Any, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            document = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        # The parser's own words quote the file, which holds keys.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise CannotLink(f"It is not valid YAML{where}. Correct it, and run this again.") from None
    if not isinstance(document, dict | None):
        raise CannotLink("It holds no settings: expected lines such as `key: value`.")
    return document or {}


def merge(text: str, settings: Mapping[str, Any]) -> str:
    """Sets each value, and adds each list's items, where the text lacks them."""
    for keys, value in _leaves(settings):
        before = load(text)
        wanted = _merged(before, keys, value)
        if wanted == before:
            continue
        try:
            text = _spliced(text, keys, value)
            is_exact = load(text) == wanted
        except CannotLink:
            is_exact = False
        if not is_exact:
            why = "it may be shared through an anchor"
            raise CannotLink(f"`{'.'.join(keys)}` can't be set and leave the rest alone: {why}. {_BY_HAND}")
    return text


def _leaves(settings: Mapping[str, Any], above: _Keys = ()) -> Iterator[tuple[_Keys, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        elif isinstance(value, list):
            yield from (((*above, key), [item]) for item in value)
        else:
            yield (*above, key), value


def _merged(old: Any, keys: _Keys, value: Any, depth: int = 0) -> Any:
    """What the edit must come to. It copies, so a change to a value that an alias shares shows."""
    expected = dict if depth < len(keys) else list if isinstance(value, list) else None
    if old is not None and (
        isinstance(old, dict | list) if expected is None else not isinstance(old, expected)
    ):
        shape = {dict: "a mapping", list: "a list", None: "a single value"}[expected]
        raise CannotLink(f"`{'.'.join(keys[:depth])}` should be {shape}. Correct it, and run this again.")
    if expected is dict:
        old = old or {}
        return old | {keys[depth]: _merged(old.get(keys[depth]), keys, value, depth + 1)}
    if expected is list and old:
        return old if value[0] in old else [*value, *old]
    return value


def _spliced(text: str, keys: _Keys, value: Any) -> str:
    with warnings.catch_warnings(action="ignore"):
        node: Node | None = YAML(typ="safe", pure=True).compose(text)
    key: Node | None = None
    in_flow = False
    while keys and isinstance(node, MappingNode):
        entry = next((entry for entry in node.value if entry[0].value == keys[0]), None)
        if entry is None:
            break
        in_flow, (key, node), keys = bool(node.flow_style), entry, keys[1:]
    for name in reversed(keys):
        value = {name: value}

    if isinstance(node, MappingNode | SequenceNode) and node.flow_style:
        start = _after(r"[\[{]", text, node.start_mark.index)
        return text[:start] + json.dumps(value)[1:-1] + (", " if node.value else "") + text[start:]
    if node is None or key is None:
        column = node.start_mark.column if isinstance(node, MappingNode) else 0
        return _with_lines(text, len(text), dump(value), column)
    # New lines go right below their key, so no comment is parted from what it describes.
    below = _after(r"\n|\Z", text, key.end_mark.index)
    if isinstance(node, MappingNode):
        return _with_lines(text, below, dump(value), node.value[0][0].start_mark.column)
    if isinstance(node, SequenceNode):
        return _with_lines(text, below, f"- {_scalar(value[0])}\n", _dash_column(text, below))

    colon = _after(":", text, key.end_mark.index)
    end = node.end_mark.index if node.end_mark.index > node.start_mark.index else colon
    if in_flow:
        return f"{text[:colon]} {json.dumps(value)}{text[end:]}"
    if not isinstance(value, dict):
        return (
            f"{text[:colon]} {json.dumps(value) if isinstance(value, list) else _scalar(value)}{text[end:]}"
        )
    text = text[:colon] + text[end:]
    return _with_lines(text, _after(r"\n|\Z", text, colon), dump(value), key.start_mark.column + 2)


def _scalar(value: Any) -> str:
    return dump({"_": value}).removeprefix("_: ").rstrip("\n")


def _after(pattern: str, text: str, start: int) -> int:
    found = re.compile(pattern).search(text, start)
    return found.end() if found else len(text)


def _dash_column(text: str, start: int) -> int:
    found = re.compile(r"^( *)-", re.MULTILINE).search(text, start)
    return len(found[1]) if found else 0


def _with_lines(text: str, index: int, lines: str, column: int) -> str:
    lines = textwrap.indent(lines, " " * column)
    if text[:index].lstrip("\N{BYTE ORDER MARK}") and not text[:index].endswith("\n"):
        lines = "\n" + lines
    return text[:index] + lines.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[index:]
