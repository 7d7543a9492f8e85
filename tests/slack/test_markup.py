import pytest

from agentmesh.kit import markdown
from agentmesh.kit.styled import Styled, split
from agentmesh_slack.markup import ROOM, content, readable


def shape(text):
    (block,) = content(markdown.parse(text))["blocks"]
    return [
        (
            paragraph["type"].removeprefix("rich_text_"),
            [
                (it["text"], *it.get("style", ()), *filter(None, [it.get("url")]))
                for it in paragraph["elements"]
            ],
        )
        for paragraph in block["elements"]
    ]


def test_markdown_becomes_flat_rich_text():
    assert shape("**a *b*** ~~c~~ `d`") == [
        ("section", [("a ", "bold"), ("b", "italic", "bold"), (" ",), ("c", "strike"), (" ",), ("d", "code")])
    ]
    assert shape("one\n\n```py\n<x> *y*\n```\n\n> two\n\nthree") == [
        ("section", [("one\n",)]),
        ("preformatted", [("<x> *y*",)]),
        ("quote", [("two",)]),
        ("section", [("\nthree",)]),
    ]


def test_addresses_are_links_except_in_code():
    a, b = "https://a.example/x_y?q=1&r=2", "https://b.example"
    assert shape(f"See {a}. [b]({b}) `{b}`") == [
        ("section", [("See ",), (a, a), (". ",), ("b", b), (" ",), (b, "code")])
    ]


def test_a_piece_fits_once_it_is_escaped():
    pieces = [*split(Styled("<&😀" * 2000), ROOM)]
    assert "".join(piece.text for piece in pieces) == "<&😀" * 2000
    assert max(len(content(piece)["text"].encode("utf-16-le")) for piece in pieces) <= 2 * 4000


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        ("<@U1> and <@U2|bob> and <@U3>", "@ann and @bob and @U3"),
        ("<#C1|talk> <#C2|> <!here> <!subteam^S1|@ops>", "#talk #C2 @here @ops"),
        ("<https://a.example?x=1&amp;y=2>", "https://a.example?x=1&y=2"),
        ("open <http://notes.md|notes.md>, <mailto:a@b.example|a@b.example>", "open notes.md, a@b.example"),
        ("<https://a.example|the site>", "[the site](https://a.example)"),
        ("&lt;@U1&gt; &amp;lt; &copy; \ud800", "<@U1> &lt; &copy; \ufffd"),
    ],
    ids=range(6),
)
def test_text_comes_in_as_it_was_typed(sent, typed):
    assert readable(sent, {"U1": "ann"}) == typed
