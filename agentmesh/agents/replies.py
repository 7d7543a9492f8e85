"""Makes what a connector returns fit to be stored."""

from __future__ import annotations

from anyio import to_thread

from agentmesh.chains.admission import check_size, clean, too_long
from agentmesh.envelope import MAX_FILE_BYTES, MAX_FILES, Attachment
from agentmesh.errors import AgentError
from agentmesh.hosting.workspace import Workspace
from agentmesh.routing.files import not_sent
from agentmesh.routing.text.silence import spoken
from agentmesh.turn import Reply

_KEPT_OF_OVERLONG_REPLY = 20_000


async def tidy(returned: object, workspace: Workspace | None) -> Reply:
    """What is past a bound is named in the text, and costs neither the words nor the other files."""
    if returned is None or isinstance(returned, str):
        reply = Reply(clean(str(returned or "")))
    elif isinstance(returned, Reply):
        reply = Reply(clean(returned.text), returned.attachments)
    else:
        raise AgentError(f"A turn must return a str, a Reply or None, not {type(returned).__name__}.")
    if workspace and "MEDIA:" in reply.text:
        reply = await to_thread.run_sync(workspace.attach_media, reply)
    if too_long(reply.text):
        text, attachments = _as_files(reply.text)
    else:
        text, attachments = spoken(reply.text), []
    for file in reply.attachments:
        if isinstance(file, Attachment) and (cause := _too_much(file, len(attachments))):
            text = f"{text}\n\n{not_sent(file.name, cause)}".lstrip()
        else:
            attachments.append(file)
    check_size("", attachments)
    return Reply(text, attachments)


def _too_much(file: Attachment, others: int) -> str | None:
    if len(file.data) > MAX_FILE_BYTES:
        return f"it is larger than {MAX_FILE_BYTES // 2**20} MiB"
    return f"a message carries at most {MAX_FILES} files" if others >= MAX_FILES else None


def _as_files(text: str) -> tuple[str, list[Attachment]]:
    data = text.encode()
    files: list[Attachment] = []
    while data:
        # Cut between characters, so that each part is text.
        part = data[:MAX_FILE_BYTES].decode(errors="ignore").encode()
        files.append(Attachment(f"reply-{len(files) + 1}.txt" if files else "reply.txt", part))
        data = data[len(part) :]
    where = "reply.txt has" if len(files) == 1 else f"these {len(files)} files have"
    return f"{text[:_KEPT_OF_OVERLONG_REPLY]}\n\n(Too long for a message; {where} it whole.)", files
