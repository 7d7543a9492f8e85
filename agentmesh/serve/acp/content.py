"""Between ACP's content blocks and the mesh's text and files."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from urllib.parse import quote, unquote

from acp import schema

from agentmesh.envelope import Attachment
from agentmesh.errors import UsageError
from agentmesh.serve.inline_files import from_base64

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def read(prompt: Sequence[Block]) -> tuple[str, tuple[Attachment, ...]]:
    """Text resources go into the text, since not every agent takes files. A link is never opened."""
    texts, files = [], []
    for block in prompt:
        match block:
            case schema.TextContentBlock():
                texts.append(block.text)
            case schema.ResourceContentBlock():
                texts.append(f"[{block.name}]({block.uri})")
            case schema.ImageContentBlock() | schema.AudioContentBlock():
                files.append(from_base64(block.type, block.data, block.mime_type))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                texts.append(f'<resource uri="{resource.uri}">\n{resource.text}\n</resource>')
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                files.append(
                    from_base64(unquote(blob.uri.rpartition("/")[2]) or "file", blob.blob, blob.mime_type)
                )
    if not (files or any(text.strip() for text in texts)):
        raise UsageError("The prompt is empty.")
    return "\n\n".join(texts), tuple(files)


def block_of(file: Attachment) -> Block:
    data = base64.b64encode(file.data).decode()
    if file.is_image:
        return schema.ImageContentBlock(type="image", data=data, mime_type=file.media_type)
    blob = schema.BlobResourceContents(
        uri=f"attachment:///{quote(file.name)}", blob=data, mime_type=file.media_type
    )
    return schema.EmbeddedResourceContentBlock(type="resource", resource=blob)
