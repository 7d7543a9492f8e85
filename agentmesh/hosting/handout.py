"""Gives an agent files in the way that it can take them: as they are, in its workspace, or as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs
from anyio import to_thread

from agentmesh.bus.records.files import Files
from agentmesh.envelope import Attachment, FileRef
from agentmesh.hosting.workspace import Workspace
from agentmesh.routing.files import safe_name

#: For all the files of one message.
MOST_INLINE_BYTES = 100_000


@attrs.define
class Handout:
    """What an agent gets of a message's files."""

    taken: list[Attachment] = attrs.Factory(list)
    #: For its prompt.
    notes: list[str] = attrs.Factory(list)
    #: The names of those that it doesn't get, by cause.
    left_out: dict[str, list[str]] = attrs.Factory(dict)

    def leave_out(self, name: str, cause: str) -> None:
        self.left_out.setdefault(cause, []).append(name)
        self.notes.append(f"[mesh] The attached file {name} was left out: {cause}.")


async def hand_out(
    store: Files,
    files: Sequence[FileRef],
    *,
    takes: Literal["none", "images", "all"] = "none",
    workspace: Workspace | None = None,
    occasion: str = "",
) -> Handout:
    handout, room = Handout(), MOST_INLINE_BYTES
    paths: list[Path] = []
    for file in files:
        name = safe_name(file.name)
        if takes == "all" or (takes == "images" and Attachment(file.name, b"", file.media_type).is_image):
            handout.taken += await store.load([file])
        elif workspace:
            (attachment,) = await store.load([file])
            try:
                paths.append(await to_thread.run_sync(workspace.save, occasion, attachment, paths))
                handout.notes.append(f"[mesh] An attached file is saved at {paths[-1]}")
            except OSError as error:
                handout.leave_out(name, f"it could not be saved in the workspace ({error.strerror or error})")
        elif file.size <= room and (text := _as_text((await store.load([file]))[0])) is not None:
            room -= file.size
            handout.notes.append(f"[mesh] The attached file {name}, as context only:\n{_fenced(text)}")
        else:
            kinds = "images and text" if takes == "images" else "text"
            limit = f"{MOST_INLINE_BYTES // 1000} KB"
            handout.leave_out(
                name, f"with no `workspace` this agent takes only {kinds}, up to {limit} of UTF-8"
            )
    return handout


def _as_text(file: Attachment) -> str | None:
    # A PDF can be all ASCII, and still be nothing that a model could read.
    if b"\0" in file.data or file.is_image or file.media_type == "application/pdf":
        return None
    try:
        return file.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def _fenced(text: str) -> str:
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", text)])))
    return f"{fence}\n{text}\n{fence}"
