"""Markdown, splitting and parts, with other limits and markup than Telegram's."""

from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentmesh.connector import Attachment, Kind, Origin, Outbound
from agentmesh.kit.markdown import parse
from agentmesh.kit.parts import author, parts_of
from agentmesh.kit.styled import Room, Span, Styled, split

MARKS = [
    "*",
    "**",
    "~~",
    "`",
    "\n```\n",
    "\n> ",
    "\n- ",
    "\n# ",
    "\n\n",
    " ",
    "[",
    "](https://a.org)",
    "<",
    "&",
]
texts = st.lists(st.sampled_from([*MARKS, "word", "中文", "😀"]), max_size=60).map("".join)


def as_xml(styled):
    return styled.render(lambda span, content: f"<{span.type}>{content}</{span.type}>", escape)


def outbound(text, kind=Kind.REPLY, **fields):
    return Outbound(
        id="m", chain="c", kind=kind, sender="poet", text=text, origin=Origin(peer="ann"), **fields
    )


@pytest.mark.parametrize(
    ("markdown", "xml"),
    [
        ("**a *b*** < c", "<bold>a <italic>b</italic></bold> &lt; c"),
        ("> ```\n> a\n> ```", "<blockquote><pre>a</pre></blockquote>"),
        ("[**a**](https://a.org)", "<link><bold>a</bold></link>"),
        ("**a `b` c**", "<bold>a </bold><code>b</code><bold> c</bold>"),
    ],
)
def test_spans_are_rendered_as_a_tree(markdown, xml):
    assert as_xml(parse(markdown)) == xml


@settings(deadline=None, max_examples=150, database=None)
@given(texts, st.integers(12, 60), st.sampled_from([len, lambda text: len(text.encode())]))
def test_pieces_fit_any_room_and_lose_nothing(markdown, length, measure):
    whole, head = parse(markdown), Styled("[a]\n", (Span("bold", 0, 3),))
    pieces = [*split(whole, Room(length=length, measure=measure), head)]
    for piece in pieces:
        assert measure(piece.text) <= length
        tree = ElementTree.fromstring(f"<all>{as_xml(piece)}</all>")
        assert "".join(tree.itertext()) == piece.text
        assert len([*tree.iter()]) == 1 + len(piece.spans)
    joined = "".join(piece.text.removeprefix(head.text) for piece in pieces)
    assert "".join(joined.split()) == "".join(whole.text.split())


def test_a_room_with_few_spans_takes_more_messages():
    pieces = split(parse("*a* *b* *c*"), Room(length=100, spans=2))
    assert [*map(as_xml, pieces)] == ["<italic>a</italic> <italic>b</italic>", "<italic>c</italic>"]


def test_a_flood_is_a_file_only_where_the_chat_takes_files():
    text, room = " ".join(f"w{number:03}" for number in range(300)), Room(length=50)
    first, file = parts_of(outbound(text), room)
    assert text.startswith(first.text)
    assert file.data.decode() == text
    assert " ".join(part.text for part in parts_of(outbound(text), room, files=False)) == text


def test_each_piece_names_its_author():
    parts = parts_of(outbound("word " * 20, Kind.TASK, recipient="critic"), Room(length=50))
    assert len(parts) > 1
    assert {author(part.text) for part in parts} == {"poet"}
    assert author("[poet] said so") is None


def test_a_notice_is_plain_and_an_empty_file_is_named():
    message = outbound("*.py*", Kind.NOTICE, attachments=[Attachment("a\n.txt", b"")])
    assert parts_of(message, Room(length=50)) == [Styled("*.py*"), Styled("(a .txt is empty)")]


@pytest.mark.parametrize(
    "text",
    [
        r"C:\Users\ann\.ssh and \(a\_1\)",
        r"\\server\share\_old\#2 or C:\_x, .\_y, %TEMP%\_z and D:\ ",
        r"del C:\temp\*.txt dir\*.md a\**\*.py b\**\*.js C:\a\__init__.py",
        r"\( \hat{x}_1 + \hat{y}_{2} \) and $a\_1 * \{b\}$ and \[x\]",
        "\\[\n\\sum_{i} a_i \\\\\n\\bar{b}_1 \\, \\bar{c}_{2}\n\\]",
        r"$$ \bar{b}_1 \; \bar{c}_{2} $$",
        r"^\[\d+\.\d*\]\$ or .*\s.* or a\*b or a\|b or file\.txt or \"q\" or \\",
        "make \\\n--jobs C:\\dir\\\nnext",
        r"C:\My Old Docs\_drafts and ¯\_(ツ)_/¯",
        r"[key](C:\Users\ann\.ssh)",
        r"C:\Users\José\_old or 路径C:\用户\_备份\_旧\.git",
        r"D:\Мои документы\_old and C:\Users\José Núñez\_x",
        r"保存到C:\用户\.ssh里",
    ],
)
def test_paths_formulas_and_patterns_keep_their_backslashes(text):
    assert parse(text) == Styled(text.strip())


@pytest.mark.parametrize(
    ("markdown", "xml"),
    [
        (r"my\_var, \*not italic\*, 2 \* 3, \`a\` in C:\.x", r"my_var, *not italic*, 2 * 3, `a` in C:\.x"),
        ("价格*（含税）和运费*（另计），长 * 宽 * 高", "价格*（含税）和运费*（另计），长 * 宽 * 高"),
        (
            r"It is \$5, or \$10.50 in C:\x. Set my\_var now\!",
            r"It is $5, or $10.50 in C:\x. Set my_var now!",
        ),
        ("\\# one\n1\\. two\n\\- three", "# one\n1. two\n- three"),
        (r"**C:\Users\.ssh\** and *a\.b*", r"<bold>C:\Users\.ssh\</bold> and <italic>a\.b</italic>"),
        (
            r"`a\_b` `C:\` $5 **and** C:\x $9",
            r"<code>a\_b</code> <code>C:\</code> $5 <bold>and</bold> C:\x $9",
        ),
        ("|a|b|\n|-|-|\n|x\\|y|C:\\.z |", "<pre>a   | b\n--- | -----\nx|y | C:\\.z</pre>"),
    ],
)
def test_escapes_and_markup_still_work_beside_them(markdown, xml):
    assert as_xml(parse(markdown)) == xml


@pytest.mark.parametrize(
    ("before", "inside", "after"),
    [
        ("", "注意：", "请先保存"),
        ("这是", "“重点”", "内容"),
        ("これは", "「重要」", "です"),
        ("", "終わり。", "Next"),
        ("", "주의(필독)", "는 중요"),
        ("값은", '"참"', "입니다"),
        ("用API", "必须：", "先登录"),
        ("", "100%", "完成"),
    ],
)
@pytest.mark.parametrize(("mark", "style"), [("**", "bold"), ("*", "italic"), ("~~", "strikethrough")])
def test_emphasis_needs_no_spaces_in_east_asian_text(before, inside, after, mark, style):
    twice = parse(f"{before}{mark}{inside}{mark}{after}，" * 2)
    assert as_xml(twice) == f"{before}<{style}>{inside}</{style}>{after}，" * 2
