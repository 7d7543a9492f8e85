"""Turns text and files into A2A's parts, and back."""

from __future__ import annotations

import json
import mimetypes
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import attrs
from a2a.types import Part
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from agentmesh.connector import MAX_FILES, Attachment
from agentmesh.kit.downloads import LeftOut
from agentmesh.kit.filenames import bare

_DATA_FILE = "data.json"
# Converting is slow, and is done for each read of a task.
_LARGEST_DATA = 32 * 2**10
# About 20 levels of JSON. Protobuf can't copy a message that is 100 deep, and a level takes up to three.
_DEEPEST_DATA = 40
_LINK_TYPE = "text/uri-list"


@attrs.define
class Content:
    """What some parts hold."""

    text: str = ""
    files: list[Attachment] = attrs.Factory(list)
    #: The files by URL that were not fetched: the name, the URL and why.
    missing: list[tuple[str, str, str]] = attrs.Factory(list)

    async def add(
        self, parts: Iterable[Part], fetch: Callable[[str], Awaitable[bytes]], *, between: str = "\n"
    ) -> None:
        """``between`` joins the text parts: an artifact's are the pieces of one text."""
        texts, data = [], []
        for part in parts:
            match part.WhichOneof("content"):
                case "text":
                    texts.append(part.text)
                case "data":
                    data.append(json.dumps(_whole_numbers(MessageToDict(part.data)), ensure_ascii=False))
                case "raw":
                    self.files.append(Attachment(_name(part), part.raw, part.media_type))
                case "url":
                    await self._add_link(part, fetch)
        self.text = "\n\n".join(filter(None, [self.text, between.join(texts), *data]))

    async def _add_link(self, part: Part, fetch: Callable[[str], Awaitable[bytes]]) -> None:
        try:
            if len(self.files) + len(self.missing) >= MAX_FILES:
                raise LeftOut(f"a message can carry {MAX_FILES} files")
            self.files.append(Attachment(_name(part), await fetch(part.url), part.media_type))
        except LeftOut as cause:
            self.missing.append((_name(part), part.url, str(cause)))


def of_message(text: str, files: Sequence[Attachment]) -> list[Part]:
    return [*([Part(text=text)] if text or not files else []), *map(of_file, files)]


def of_file(file: Attachment) -> Part:
    """Its bytes, unless it stands for structured data or for a link."""
    name = bare(file.name)
    if name == _DATA_FILE and len(file.data) <= _LARGEST_DATA:
        with suppress(ValueError, ParseError, OverflowError, RecursionError):
            value = json.loads(file.data)
            part: Part = ParseDict(
                {"data": value, "mediaType": "application/json"}, Part(), max_recursion_depth=_DEEPEST_DATA
            )
            # Its numbers are doubles, which would spoil a long id.
            if MessageToDict(part.data) == value:
                return part
    if file.media_type == _LINK_TYPE and len(links := file.data.split()) == 1 and links[0].isascii():
        return Part(url=links[0].decode(), filename=name, media_type=mimetypes.guess_type(name)[0])
    return Part(raw=file.data, filename=name, media_type=file.media_type)


def _name(part: Part) -> str:
    return bare(part.filename or "file" + (mimetypes.guess_extension(part.media_type) or ""))


def _whole_numbers(value: Any) -> Any:
    """A sender's 3 arrives as 3.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
