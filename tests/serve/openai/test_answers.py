"""Streams, usage and files."""

import base64
import re

import anyio
import pytest

from agentmesh import Attachment, Reply
from agentmesh.serve.openai import output
from tests.serve.openai.rig import piece

pytestmark = pytest.mark.anyio

DATA = base64.b64encode(b"\x00data").decode()


async def test_a_stream_stays_alive_grows_with_the_draft_and_ends_with_usage(rig, monkeypatch):
    monkeypatch.setattr(output, "_KEEP_ALIVE", 0.02)
    may_begin, may_end = anyio.Event(), anyio.Event()

    async def handler(turn):
        await may_begin.wait()
        while not may_end.is_set():
            await turn.progress("Hello")
            await anyio.sleep(0.02)
        await turn.spend(input_tokens=10, output_tokens=3, cached_tokens=4)
        return "Hello, wörld"

    chunks = []
    async with rig.running(handler):
        async for chunk in await rig.create("hi", stream=True, stream_options={"include_usage": True}):
            chunks.append(chunk)
            if len(chunks) == 3:
                may_begin.set()
            if piece(chunk):
                may_end.set()
        whole = await rig.create("hi")
    assert list(filter(None, map(piece, chunks))) == ["Hello", ", wörld"]
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason) == ("assistant", "stop")
    assert whole.choices[0].message.content == "Hello, wörld"
    assert whole.agentmesh == {"chain": rig.turns[1].chain, "status": "completed", "reason": None}
    for usage in (chunks[-1].usage, whole.usage):
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (10, 3, 13)
        assert usage.prompt_tokens_details.cached_tokens == 4


async def test_files_come_in_and_again_after_an_edit(rig):
    parts = [
        {"type": "text", "text": "look"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
        {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": DATA}},
    ]
    chat = []
    async with rig.running():
        await rig.say(chat, parts)
        await rig.say([*chat], "two")
        assert (await rig.create([*chat, {"role": "user", "content": "TWO"}])).usage is None
    files = (Attachment("image.png", b"\x00data"), Attachment("a.pdf", b"\x00data"))
    assert [tuple(turn.attachments) for turn in rig.turns] == [files, (), files]
    assert rig.turns[0].text == "look\n\n[image](https://example.invalid/a.png)"


async def test_links_need_no_token_cannot_be_guessed_and_are_never_a_page(rig):
    files = [
        Attachment("a.png", b"png"),
        Attachment("x](y) <b>ü.html", b"<script>"),
        Attachment("c.svg", b"<svg>"),
    ]

    async def handler(turn):
        return Reply("Here.", attachments=files)

    async with rig.running(handler):
        text = await rig.say([], "draw")
        paths = re.findall(rf"\]\({rig.url}(/[^\s()]+)\)", text)
    assert text.startswith("Here.\n\n![a.png](") and "[x\\](y) \\<b\\>ü.html](" in text
    async with rig.running():
        image, *others = responses = [await rig.http.get(rig.url + path) for path in paths]
        guessed = await rig.http.get(f"{rig.url}/files/{rig.turns[0].chain}/a.png")
    assert [response.content for response in responses] == [file.data for file in files]
    assert image.headers["content-type"] == "image/png" and guessed.status_code == 404
    for response in others:
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["content-disposition"].startswith("attachment;")
        assert response.headers["content-security-policy"].startswith("sandbox;")
