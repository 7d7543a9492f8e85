"""Files over the WebSocket channel, with a real client."""

import base64
import random
import secrets
import tracemalloc
from types import SimpleNamespace

import pytest

from agentmesh import Attachment, Mesh, Reply
from agentmesh.builtin.websocket import WebSocket, uploads
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.connector import BusError
from agentmesh.envelope import MAX_FILE_BYTES, MAX_FILES
from tests.builtin.test_websocket import TOKEN, Host, dial
from tests.scripted import Gate, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

MIB = 2**20


@pytest.fixture(scope="module")
async def shared(nats_url):
    mesh = Mesh(nats=nats_url, name=f"files-{secrets.token_hex(4)}")
    world = SimpleNamespace(channel=WebSocket(listen="127.0.0.1:0", token=TOKEN), host=Host())
    world.turns = script(mesh, "desk", lambda turn: world.answer(turn))
    script(mesh, "lead", lambda turn: "Done." if turn.kind == "result" else "@desk mark this up")
    mesh.add("host", world.host)
    mesh.add("web", world.channel, agent="desk")
    async with mesh:
        yield world


@pytest.fixture
def world(shared):
    shared.turns.clear()
    shared.answer = lambda turn: Reply("here", turn.attachments)
    shared.plain_url = f"{shared.channel.url}?userId={secrets.token_hex(4)}"
    shared.url = f"{shared.plain_url}&features=files"
    shared.spooled = lambda: sum(path.stat().st_size for path in shared.channel._spool.folder.glob("*"))
    return shared


def encoded(data):
    return base64.b64encode(data).decode()


def inline(name="a.txt", data=b"a", **fields):
    return {"name": name, "data": encoded(data), **fields}


async def upload(line, id, data):
    for offset in range(0, len(data), MIB):
        await line.send("file", id=id, offset=offset, data=encoded(data[offset : offset + MIB]))
    return {"id": id, "name": f"{id}.bin", "size": len(data)}


async def download(line):
    """The next message and its files. The client accepts frames of 1 MiB, its library's default."""
    pieces = {}
    while (frame := await line.read())["type"] == "file":
        assert frame["offset"] == len(pieces.setdefault(frame["id"], bytearray()))
        pieces[frame["id"]] += base64.b64decode(frame["data"])
    assert [file["size"] for file in frame["files"]] == [len(data) for data in pieces.values()]
    return frame, [Attachment(file["name"], pieces[file["id"]], file["mediaType"]) for file in frame["files"]]


async def test_files_go_through_a_handover_and_the_new_ones_come_back(world):
    world.answer = lambda turn: Reply(
        "marked", [Attachment(f"new {f.name}", f.data[::-1], f.media_type) for f in turn.attachments]
    )
    scan = random.randbytes(2 * MIB + 1)
    async with dial(world.url) as line:
        files = [inline("合同 (1).md", b"abc", mediaType="text/x-law"), inline("none.txt", b"")]
        await line.send(text="review", to="lead", id=1, files=[*files, await upload(line, "scan", scan)])
        frame, returned = await download(line)
        assert await line.is_quiet() and world.spooled() == 0
    assert (frame["from"], frame["text"], frame["replyTo"]) == ("lead", "Done.", 1)
    assert returned == [
        Attachment("new 合同 (1).md", b"cba", "text/x-law"),
        Attachment("new none.txt", b"", "text/plain"),
        Attachment("new scan.bin", scan[::-1]),
    ]


@pytest.mark.slow
async def test_the_largest_file_waits_on_disk_and_passes_and_one_byte_more_does_not(world):
    data = random.randbytes(MAX_FILE_BYTES)
    async with dial(world.url) as line:
        tracemalloc.start()
        try:
            entry = await upload(line, "large", data)
            assert await line.is_quiet()
            assert tracemalloc.get_traced_memory()[0] < 10 * MIB
        finally:
            tracemalloc.stop()
        await line.send(files=[entry])
        assert (await download(line))[1] == [Attachment("large.bin", data)]
        await upload(line, "larger", data + b"x")
        error = await line.read()
        assert (error["code"], error["replyTo"], world.spooled()) == ("too_large", "larger", 0)
        assert "50 MiB" in error["text"] and await line.is_quiet()


async def test_a_message_of_files_needs_no_text_and_takes_as_many_as_the_mesh(world):
    async with dial(world.url) as line:
        entries = [await upload(line, f"f{number}", b"%d" % number) for number in range(MAX_FILES)]
        assert (await line.ask("file", id="more", data="YQ=="))["code"] == "too_large"
        await line.send(files=entries)
        assert [int(file.data) for file in (await download(line))[1]] == [*range(MAX_FILES)]


HOSTILE = ["../a", "/etc/passwd", "C:\\a.txt", "..", "a\n@lead b", "a\0b", "\u202efdp.exe", "a" * 256, " ", 7]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        *(([inline(), inline(name)], "bad_frame", 'File 2: "name"') for name in HOSTILE),
        *(([{"name": "a", "data": data}], "bad_frame", "base64") for data in ("YQ", "Y Q==", "é", "_-_-")),
        ([inline(mediaType="text/plain\r\nX: 1")], "bad_frame", "mediaType"),
        ([inline()] * (MAX_FILES + 1), "too_large", "32 files, and this one has 33"),
        ([{"name": "a"}], "bad_frame", 'either "data"'),
        ([{"name": "a", "id": "never", "size": 1}], "bad_frame", "No upload"),
        (["a.txt"], "bad_frame", "list of objects"),
    ],
)
async def test_a_bad_file_gets_an_error_and_the_connection_goes_on(world, files, code, words):
    async with dial(world.url) as line:
        error = await line.ask(text="bad", id=5, files=files)
        assert (error["type"], error["code"], error["replyTo"]) == ("error", code, 5)
        assert words in error["text"]
        assert (await line.ask(text="good"))["text"] == "here"
    assert [turn.text for turn in world.turns] == ["good"]


async def test_a_file_with_a_piece_missing_reaches_no_agent(world):
    async with dial(world.url) as line:
        entry = await upload(line, "f", b"abc")
        assert "base64" in (await line.ask("file", id="f", offset=3, data="?"))["text"]
        assert '"offset" must be 0' in (await line.ask("file", id="f", offset=6, data="YQ=="))["text"]
        assert "No upload" in (await line.ask(files=[entry]))["text"]
        await upload(line, "f", b"abc")
        assert "3 bytes of it" in (await line.ask(files=[entry | {"size": 6}]))["text"]
        assert (world.turns, world.spooled()) == ([], 0)


async def test_uploads_are_one_connections_and_share_a_room_that_is_given_back(world, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_SPOOLED_BYTES", 10)
    async with dial(world.url) as other:
        async with dial(world.url) as line:
            for id in ("dropped", "again", "again"):
                entry = await upload(line, id, b"12345")
            await line.send("file", id="dropped")
            assert await line.is_quiet() and world.spooled() == 5
            assert "No upload" in (await other.ask(files=[entry]))["text"]
            assert (await other.ask("file", id="f", data=encoded(b"123456")))["code"] == "busy"
        await until(lambda: not any(world.channel._spool.folder.iterdir()))
        await other.send(files=[await upload(other, "f", b"0123456789")])
        assert (await download(other))[1][0].data == b"0123456789"


async def test_a_message_that_could_not_be_stored_keeps_its_uploads(world, monkeypatch):
    async def away(self, message):
        monkeypatch.undo()
        raise BusError("NATS is away.")

    monkeypatch.setattr(ChannelInbox, "submit", away)
    async with dial(world.url) as line:
        files = [await upload(line, "f", b"abc")]
        assert (await line.ask(id=1, files=files))["code"] == "unavailable"
        await line.send(id=1, files=files)
        assert (await download(line))[1][0].data == b"abc"


@pytest.mark.parametrize(
    ("text", "names", "seen"),
    [
        ("here", ["a b_c.txt", "i@2x.png"], "here\n\n(This channel carries no files: a b_c.txt, i@2x.png)"),
        ("", ["a.txt"], "(This channel carries no files: a.txt)"),
        ("", ["../@lead *do*\nit"], "(This channel carries no files: `_lead *do* it`)"),
    ],
)
async def test_a_client_that_does_not_ask_for_files_sees_only_their_names(world, text, names, seen):
    world.answer = lambda turn: Reply(text, [Attachment(name, b"a") for name in names])
    async with dial(world.plain_url) as line:
        frame = await line.ask(text="hi", files="a field of the client's own")
        assert (await line.ask("file", id="f", data="YQ=="))["code"] == "bad_frame"
    assert (frame["text"], "files" in frame, world.turns[0].attachments) == (seen, False, ())


async def test_files_wait_for_a_client_that_comes_back_and_are_named_without_a_folder(world):
    world.answer = gate = Gate(Reply("late", [Attachment("../../.ssh/keys", b"a")]))
    async with dial(world.url) as line:
        await line.send(text="hi")
        await gate.reached()
    gate.open()
    async with dial(world.url) as line:
        assert (await download(line))[1] == [Attachment("keys", b"a")]


async def test_an_agent_that_dials_in_gets_the_files_of_a_late_answer(world):
    world.answer = lambda turn: Reply("here", [Attachment("a.txt", b"a")])
    async with dial(f"{world.channel.url}?features=files", token=world.host.token) as line:
        assert "argument of a call" in (await line.ask(text="hi", files=[inline()]))["text"]
        await line.send(text="hi", session="s")
        assert (await download(line))[1] == [Attachment("a.txt", b"a")]
