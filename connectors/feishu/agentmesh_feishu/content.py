"""A message of Feishu's, which has one shape in an event and another in the API."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from agentmesh.kit.downloads import File
from agentmesh.kit.styled import encodable
from agentmesh_feishu.api import Json, an_id

_KEY = re.compile(r"@_user_\d+")


class Mention(NamedTuple):
    """Someone whom a message mentions."""

    id: str
    name: str
    is_bot: bool


@attrs.frozen(kw_only=True)
class Message:
    """What the two shapes have in common."""

    id: str = attrs.field(converter=an_id)
    chat: str = attrs.field(converter=an_id)
    #: An open id. But the API names a bot by its app's id.
    sender: str = attrs.field(converter=an_id)
    is_from_bot: bool
    #: Events don't have it.
    sender_name: str
    milliseconds: int
    type: str
    #: JSON, in a shape that depends on the type.
    content: str
    #: By the key that stands for each in the text.
    mentions: Mapping[str, Mention]
    #: The message that it replies to. In a thread that is always the first.
    parent: str | None = attrs.field(converter=attrs.converters.optional(an_id))
    #: The id of the thread's first message, since one posts to a thread by replying to that.
    thread: str | None = attrs.field(converter=attrs.converters.optional(an_id))

    @classmethod
    def from_event(cls, event: Json) -> Message:
        given, sender = event["message"], event["sender"]
        return cls.from_api(
            given
            | {
                "sender": sender | {"id": sender["sender_id"]["open_id"]},
                "msg_type": given["message_type"],
                "body": {"content": given["content"]},
                "mentions": [
                    each | {"id": each["id"].get("open_id")} for each in given.get("mentions") or ()
                ],
            }
        )

    @classmethod
    def from_api(cls, given: Json) -> Message:
        return cls(
            id=given["message_id"],
            chat=given["chat_id"],
            sender=given["sender"]["id"],
            is_from_bot=given["sender"]["sender_type"] != "user",
            sender_name=encodable(given["sender"].get("sender_name") or ""),
            milliseconds=int(given["create_time"]),
            type=given["msg_type"],
            content=given["body"]["content"],
            mentions={
                each["key"]: Mention(each["id"], each.get("name") or "", each.get("mentioned_type") == "bot")
                for each in given.get("mentions") or ()
            },
            parent=given.get("parent_id") or None,
            thread=(given.get("root_id") or given["message_id"]) if given.get("thread_id") else None,
        )

    def text(self, written: Callable[[Mention], str]) -> str:
        """As Markdown, with each mention as ``written`` has it."""
        match self.type:
            case "text":
                text = json.loads(self.content)["text"]
            case "post" | "interactive":
                text = "\n".join("".join(map(self._words, row)) for row in self._rows()).strip()
            case "image" | "file" | "audio" | "media" | "merge_forward":
                text = ""
            case other:
                text = f"[{other}]"
        names = {key: written(mention) for key, mention in self.mentions.items()}
        return encodable(_KEY.sub(lambda key: names.get(key[0], key[0]), text))

    def files(self) -> list[File]:
        nodes: list[Json] = []
        if self.type == "post":
            nodes = [node for row in self._rows() for node in row]
        elif self.type in ("image", "file", "audio", "media"):
            nodes = [json.loads(self.content)]
        return [file for node in nodes if (file := self._file(node))]

    def _file(self, node: Json) -> File | None:
        # A video also has the key of its cover.
        if key := node.get("file_key"):
            name = node.get("file_name") or ("voice.opus" if self.type == "audio" else "video.mp4")
            return File(f"{self.id}/resources/{an_id(key)}?type=file", encodable(name))
        if key := node.get("image_key"):
            return File(f"{self.id}/resources/{an_id(key)}?type=image", "image")
        return None

    def _rows(self) -> Sequence[Sequence[Json]]:
        post: Any = json.loads(self.content)
        # A post may be wrapped in its language, and a card comes as a post does.
        post = next((post[language] for language in ("zh_cn", "en_us", "ja_jp") if language in post), post)
        rows = post.get("content") or post.get("elements") or ()
        return [[{"text": post.get("title")}], *(row for row in rows if isinstance(row, list))]

    def _words(self, node: Json) -> str:
        text: str = node.get("text") or ""
        match node.get("tag"):
            case "at":
                keys = (key for key, each in self.mentions.items() if node["user_id"] in (key, each.id))
                return next(keys, node.get("user_name") or "")
            case "a" if node["href"] != text:
                return f"[{text}]({node['href']})"
            case "code_block":
                return f"```{(node.get('language') or '').lower()}\n{text.rstrip()}\n```"
            case "emotion":
                return f"[{node['emoji_type']}]"
        return text
