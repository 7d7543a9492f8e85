import pytest

from agentmesh.kit.markdown import parse
from agentmesh.kit.styled import Span, Styled, split
from agentmesh_discord.markup import ROOM, fitted, render


@pytest.mark.parametrize(
    ("markdown", "content"),
    [
        ("**bold**, _italic_ and ~~gone~~", "**bold**, *italic* and ~~gone~~"),
        ("at 10:30:00", "at 10:30:00"),
        ("# Title", "**Title**"),
        ("`a_b *c*` and ``x`y``", "`a_b *c*` and `` x`y ``"),
        ("```py\nif a_b < 2:\n```", "```py\nif a_b < 2:\n```"),
        ("````\n```\n````", "```\n`\u200b`\u200b`\n```"),
        ("> one\n> two", "> one\n> two"),
        ("[the page](https://example.org/a_(b))", "[the page](https://example.org/a_%28b%29)"),
        ("see https://example.org/a_b_c now", "see https://example.org/a_b_c now"),
        ("-# small\n<t:1:R> <@1> @here :x:", "\\-# small\n\\<t\\:1:R> \\<@1> \\@here \\:x:"),
        (r"C:\Users\a_b", r"C:\\Users\\a\_b"),
    ],
)
def test_markdown_becomes_discords(markdown, content):
    assert render(parse(markdown)) == content


def test_a_mark_is_never_beside_a_space():
    assert render(Styled("a b c", (Span("italic", 1, 4),))) == "a *b* c"


@pytest.mark.parametrize(
    "markdown",
    [
        "||x|| " * 900,
        "**a** b " * 900,
        "😀" * 3000,
        "> q\n" * 2000,
        f"[link](https://example.org/{'p' * 300}) " * 40,
        f"[link](https://example.org/{'p' * 3000})",
    ],
    ids=["escapes", "spans", "emoji", "quotation", "links", "one long link"],
)
def test_no_piece_passes_the_limit_and_no_word_is_lost(markdown):
    head, styled = Styled("[beta]\n"), parse(markdown)
    pieces = [each for piece in split(styled, ROOM, head) for each in fitted(piece, head)]
    assert max(len(render(piece).encode("utf-16-le")) // 2 for piece in pieces) <= 2000
    words = "".join(piece.plain().text.removeprefix(head.text) for piece in pieces)
    assert "".join(words.split()) == "".join(styled.plain().text.split())
