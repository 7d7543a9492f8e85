import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentmesh.connector import Kind, Origin, Outbound
from agentmesh.kit.parts import label
from agentmesh.kit.styled import Span, Styled
from agentmesh_dingtalk.api import dumped
from agentmesh_dingtalk.markup import parts_for, post_of
from tests.dingtalk.driver import as_seen


def posts(text, kind=Kind.REPLY, **more):
    message = Outbound(
        id="1", chain="c", kind=kind, sender="beta", text=text, origin=Origin(peer="1"), **more
    )
    return [post_of(part, label(message)) for part in parts_for(message)]


def test_text_without_formatting_is_not_parsed_at_all():
    assert posts("a_b <c>\n2 * 3", labelled=True) == [("sampleText", {"content": "[beta]\na_b <c>\n2 * 3"})]
    assert posts("**a**\n4. Allow", Kind.NOTICE) == [("sampleText", {"content": "**a**\n4. Allow"})]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("**one**\ntwo", "**one**  \ntwo"),
        ("**注意：**请先保存", "**注意：\u200b**请先保存"),
        ("*a* <font color=red>", "*a* &lt;font color=red&gt;"),
        ("`a_b` ``c`d``", "`a_b` `` c`d ``"),
        ("````\n# a\n```\n````", "````\n# a\n```\n````"),
        ("> a\n> b\n\nc", "> a  \n> b\n  \n  \nc"),
        ("[it](https://example.org/a_(b))", "[it](https://example.org/a_%28b%29)"),
        ("*a* see!http://10.0.0.1/a", r"*a* see\![http://10.0.0.1/a](http://10.0.0.1/a)"),
        ("*a* https://example.org/a_b.", r"*a* [https://example.org/a\_b](https://example.org/a_b)."),
    ],
)
def test_formatting_becomes_dingtalks(written, sent):
    ((template, parameters),) = posts(written)
    assert (template, parameters["text"]) == ("sampleMarkdown", sent)


def test_code_and_quotations_stay_whole_inside_a_list():
    ((_, parameters),) = posts(
        "1. Run:\n   ```\n   # a\n     *b*\n   ```\n2. > c\n   > ```\n   > d\n   > ```\n3. e"
    )
    seen = as_seen(parameters["text"])[0]
    assert "# a\n" in seen and seen.split() == ["1.", "Run:", "#", "a", "*b*", "2.", "c", "d", "3.", "e"]


WORDS = st.sampled_from([*"a中：\\`*_~|[]()<>&!#-+=. \n", "1.", "    ", "&lt;", "http://a.b/c_d", "---"])


@settings(deadline=None)
@given(st.lists(WORDS, max_size=12).map("".join), st.lists(WORDS, max_size=12).map("".join))
def test_no_text_becomes_markup(before, after):
    piece = Styled(before) + Styled("b：", (Span("bold", 0, 2),)) + Styled(after)
    seen, bold = as_seen(post_of(piece, Styled())[1]["text"])
    assert (seen.split(), bold) == (piece.text.split(), ["b："])


def test_a_piece_that_its_links_make_too_large_goes_as_plain_text_with_every_address():
    addresses = [f"https://example.org/{number}/{'a' * 200}" for number in range(80)]
    sent = posts(" ".join(f"[here]({address})" for address in addresses), labelled=True)
    assert all(
        len(dumped(given).encode()) <= 15_000 and given["content"][:6] == "[beta]" for _, given in sent
    )
    words = [word for _, given in sent for word in given["content"].split()]
    assert [word.strip("()") for word in words if "://" in word] == addresses
