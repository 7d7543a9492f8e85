"""A turn in the protocol's terms: its prompt, and the server that has its mesh tools."""

from __future__ import annotations

import base64
import hashlib
import math
import sys

from acp import schema

from agentmesh.connector import Context, Turn

# In base64 this stays under the 50 MB at which the SDK stops reading a line.
_MAX_IMAGE_BYTES = 24 * 1024 * 1024

Block = schema.TextContentBlock | schema.ImageContentBlock
Server = schema.HttpMcpServer | schema.McpServerStdio


def prompt_blocks(turn: Turn, preface: str, *, takes_images: bool) -> list[Block]:
    text = preface + turn.prompt
    if text.lstrip().startswith(("/", "$")):
        text = "\N{ZERO WIDTH SPACE}" + text  # Or it would run as one of the agent's own commands.
    images: list[Block] = []
    room = _MAX_IMAGE_BYTES
    for image in turn.attachments:
        if takes_images and len(image.data) <= room:
            room -= len(image.data)
            data = base64.b64encode(image.data).decode()
            images.append(schema.ImageContentBlock(type="image", data=data, mime_type=image.media_type))
        else:
            why = "it is too large" if takes_images else "you take no images"
            text += f"\n\n[The image {image.name!r} was left out: {why}.]"
    return [schema.TextContentBlock(type="text", text=text), *images]


def server_name(turn: Turn) -> str:
    # A process may share servers by name between its sessions, and with them the token.
    return "mesh_" + hashlib.sha256(turn.session_key.encode()).hexdigest()[:16]


def tool_server(turn: Turn, context: Context, url: str, *, takes_http: bool, patience: float) -> Server:
    name = server_name(turn)
    if takes_http:
        headers = [schema.HttpHeader(name="Authorization", value=f"Bearer {turn.tools.token}")]
        if math.isfinite(patience):
            headers.append(schema.HttpHeader(name="Agentmesh-Tool-Timeout", value=str(patience)))
        return schema.HttpMcpServer(type="http", name=name, url=url, headers=headers)
    ours = {key: value for key, value in context.environment(turn).items() if key.startswith("AGENTMESH_")}
    # The server outlives this turn, so its token must be the session's.
    ours["AGENTMESH_TOKEN"] = turn.tools.token
    return schema.McpServerStdio(
        name=name,
        command=sys.executable,
        # It starts in the workspace, where senders' files must not stand in for modules.
        args=["-P", "-m", "agentmesh", "mcp"],
        env=[schema.EnvVariable(name=key, value=value) for key, value in ours.items()],
    )
