"""Frames, the messages that come in, and the posts that go out."""

import json

import pytest

from agentmesh.kit import markdown
from agentmesh.kit.styled import Styled, split
from agentmesh_feishu import frames, markup
from agentmesh_feishu.content import Message
from tests.feishu.fake_socket import Frame, frame_of


@pytest.mark.parametrize(
    ("payload", "sequence", "trace"),
    [(b"", 0, ""), (b"x" * 127, 127, "春"), (b"\xff" * 128, 128, "t" * 200), (b"x" * 2**14, 2**64 - 1, "t")],
    ids=["empty", "one byte", "two bytes", "largest"],
)
def test_protobuf_reads_an_acknowledgement_as_the_frame_with_another_payload(payload, sequence, trace):
    frame = frames.Frame.decode(frame_of(payload, sequence, trace_id=trace))
    assert (frame.payload, frame.headers) == (payload, {"trace_id": trace})
    assert Frame.FromString(frame.answer(b"ok")) == Frame.FromString(
        frame_of(b"ok", sequence, trace_id=trace)
    )


def test_a_frame_that_is_cut_short_is_refused():
    with pytest.raises(ValueError, match="cut short"):
        frames.Frame.decode(frame_of(b"payload")[:-1])


def test_the_pieces_of_events_may_mix_and_unfinished_ones_are_forgotten():
    pieces = frames.Pieces()

    def join(id, index):
        return pieces.join(
            frames.Frame.decode(frame_of(f"{id}{index}".encode(), message_id=id, sum=2, seq=index))
        )

    joined = [join("a", 1), join("b", 0), join("a", 1), join("a", 0), join("b", 1)]
    assert joined == [None, None, None, b"a0a1", b"b0b1"]
    for id in range(17):
        join(id, 0)
    assert (join(16, 1), join(0, 1)) == (b"160161", None)


def read(type, content):
    mentions = [{"key": f"@_user_{n}", "id": f"ou_{n}", "name": f"N{n}"} for n in (1, 10)]
    message = Message.from_api(
        {"message_id": "om_1", "chat_id": "oc_1", "create_time": "1", "mentions": mentions, "msg_type": type}
        | {"sender": {"id": "ou_1", "sender_type": "user"}, "body": {"content": json.dumps(content)}}
    )
    return message.text(lambda mention: f"@{mention.name}"), [(it.name, it.id) for it in message.files()]


def test_what_each_type_of_message_says():
    rows = [
        [
            {"tag": "at", "user_id": "@_user_1"},
            {"tag": "text", "text": " see "},
            {"tag": "at", "user_id": "ou_10"},
        ],
        [{"tag": "a", "text": "this", "href": "https://a.cn"}, {"tag": "emotion", "emoji_type": "OK"}],
        [{"tag": "code_block", "language": "GO", "text": "x := 1\n"}],
        [{"tag": "media", "file_key": "f", "image_key": "cover"}],
    ]
    post, video = {"title": "Plan", "content": rows}, [("video.mp4", "om_1/resources/f?type=file")]
    said = "Plan\n@N1 see @N10\n[this](https://a.cn)[OK]\n```go\nx := 1\n```"
    assert read("post", post) == read("post", {"en_us": post}) == (said, video)
    assert read("text", {"text": "@_user_10 @_user_1 @_user_2 \ud800"}) == ("@N10 @N1 @_user_2 \ufffd", [])
    assert read("interactive", {"title": None, "elements": [[{"tag": "text", "text": "hi"}]]}) == ("hi", [])
    assert read("audio", {"file_key": "f"}) == ("", [("voice.opus", "om_1/resources/f?type=file")])
    assert read("sticker", {"file_key": "f"}) == ("[sticker]", [])
    with pytest.raises(ValueError, match="not an id"):
        read("file", {"file_key": "../../contact"})


def test_markdown_becomes_nodes():
    text = "**注意：**[~~a~~](https://example.org) `x<y`\n\n```py\n<at id=all>\n```\n\n> one\n> *two*"
    assert markup.post(markdown.parse(text))["zh_cn"]["content"] == [
        [
            {"tag": "text", "text": "注意：", "style": ["bold"]},
            {"tag": "a", "text": "a", "href": "https://example.org", "style": ["lineThrough"]},
            {"tag": "text", "text": " "},
            {"tag": "text", "text": "`x<y`"},
        ],
        [{"tag": "code_block", "language": "PY", "text": "<\u200bat id=all>"}],
        [{"tag": "text", "text": "> one\n> "}, {"tag": "text", "text": "two", "style": ["italic"]}],
    ]


@pytest.mark.parametrize(
    ("text", "mark", "count"),
    [
        ("汉" * 12_000, "汉", 12_000),
        ('"' * 9000, '"', 9000),
        ("<at " * 5000, "at", 5000),
        ("> q\n" * 5000, "q", 5000),
        ("~~***q***~~ " * 600, "q", 600),
        (f"[link](https://example.org/{'a' * 1500}Z) " * 40, "Z", 40),
    ],
    ids=["Chinese", "quotes", "mentions", "lines", "styles", "addresses"],
)
def test_no_post_passes_30_kb_and_nothing_is_lost(text, mark, count):
    pieces = [
        it for piece in split(markdown.parse(text), markup.ROOM) for it in markup.fitted(piece, Styled())
    ]
    assert max(len(markup.dumped(markup.dumped(markup.post(piece))).encode()) for piece in pieces) < 29_000
    assert sum(piece.plain().text.count(mark) for piece in pieces) == count
