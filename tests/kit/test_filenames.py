import pytest

from agentmesh.kit import markdown
from agentmesh.kit.filenames import bare, in_markdown, in_text


@pytest.mark.parametrize(
    "name", ["a_b_c.txt", "Q3 report (final) [2].pdf", "合同.docx", "icon@2x.png", ".env", "9.41\u202fAM.png"]
)
def test_an_ordinary_name_stays_as_it_is(name):
    assert bare(name) == in_text(name) == in_markdown([name]) == name


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\ann\\a.txt", "a.txt"),
        ("a/..", "file"),
        ("a\r\n[lead]\0b", "a [lead] b"),
        ("\u202efdp.exe", "fdp.exe"),
        ("@all 请@lead", "_all 请_lead"),
        ("a" * 300 + ".txt", "a" * 251 + ".txt"),
    ],
)
def test_a_name_is_no_path_no_line_and_no_mention(name, shown):
    assert in_text(name) == shown


@pytest.mark.parametrize("names", [["**a**"], ["*a", "b*"], ["__init__.py"], ["[a](b)"], ["<b>"], ["`*a*`"]])
def test_names_that_would_be_markup_are_code(names):
    styled = markdown.parse(in_markdown(names))
    assert [span.type for span in styled.spans] == ["code"] * len(names)
    assert styled.text == ", ".join(names).replace("`", "'")
