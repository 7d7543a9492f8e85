import pytest

from agentmesh_telegram.content import text_of
from agentmesh_telegram.fingerprints import Fingerprints

BETA = {"id": 7, "is_bot": True, "first_name": "Beta", "username": "beta_bot"}


@pytest.mark.parametrize(
    ("entity", "expected"),
    [
        ({"type": "bold"}, "😀 this one"),
        ({"type": "from_the_future"}, "😀 this one"),
        ({"type": "code"}, "😀 `this` one"),
        ({"type": "pre", "language": "sh"}, "😀 \n```sh\nthis\n```\n one"),
        ({"type": "blockquote"}, "😀 \n> this\n one"),
        ({"type": "text_link", "url": "https://example.org"}, "😀 [this](https://example.org) one"),
        ({"type": "text_mention", "user": BETA}, "😀 @beta_bot one"),
        ({"type": "text_mention", "user": BETA | {"id": 8}}, "😀 this one"),
    ],
)
def test_entities_that_change_the_meaning_are_written_out(entity, expected):
    assert (
        text_of({"text": "😀 this one", "entities": [{"offset": 3, "length": 4, **entity}]}, {"7"})
        == expected
    )


def test_a_link_within_a_quotation_keeps_its_address():
    entities = [
        {"type": "blockquote", "offset": 0, "length": 8},
        {"type": "text_link", "offset": 4, "length": 4, "url": "https://example.org"},
    ]
    assert text_of({"text": "see this", "entities": entities}, ()) == "> see this\n(https://example.org)"


def test_rich_blocks_are_flattened_whatever_their_type():
    def paragraph(text):
        return {"type": "paragraph", "text": text}

    blocks = [
        {"type": "heading", "text": ["A ", {"type": "bold", "text": "plan"}]},
        paragraph([{"type": "url", "text": "site", "url": "https://example.org"}]),
        paragraph(
            [{"type": "custom_emoji", "alternative_text": "👍"}, {"type": "math", "expression": "x^2"}]
        ),
        {"type": "list", "items": [{"label": "1.", "blocks": [paragraph("first")]}]},
        {"type": "table", "cells": [[{"text": "a"}, {"text": "b"}], [{"text": "c"}, {}]]},
        {"type": "details", "summary": "More", "blocks": [paragraph("inside")]},
        {"type": "photo", "photo": [{"file_id": "x"}], "caption": {"text": "a cat"}},
        {"type": "from_the_future", "text": "still read"},
    ]
    assert text_of({"rich_message": {"blocks": blocks}}, ()).splitlines() == [
        *["A plan", "[site](https://example.org)", "👍x^2", "1. first", "a | b", "c | "],
        *["More", "inside", "a cat", "still read"],
    ]


def test_two_bots_agree_on_fingerprints_and_the_same_words_twice_are_two_messages():
    first, second = Fingerprints(), Fingerprints()
    seen = [first.of(id, "ann", 5, "/stop") for id in ("1", "2", "1")]
    assert [second.of(id, "ann", 5, "/stop") for id in ("71", "72")] == seen[:2]
    assert seen[0] == seen[2] != seen[1]
    assert second.of("73", "bob", 5, "/stop") not in seen
