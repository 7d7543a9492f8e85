import random
import re

import pytest

from agentmesh.kit.markdown import parse
from agentmesh.kit.styled import Span, Styled, split
from agentmesh_telegram.markup import ROOM, text_parameters
from tests.telegram.fake_rules import check_text, covered


def messages(markdown, *head):
    """What would be sent, each checked by Telegram's rules."""
    sent = [text_parameters(chunk) for chunk in split(parse(markdown), ROOM, *head)]
    for message in sent:
        message["entities"] = message["entities"] or []
        check_text(message["text"], message["entities"])
    return sent


def styles(message):
    return [(entity["type"], covered(message["text"], entity)) for entity in message["entities"]]


@pytest.mark.parametrize(
    ("markdown", "text", "expected"),
    [
        ("😀 **b** *i* ~~s~~", "😀 b i s", [("bold", "b"), ("italic", "i"), ("strikethrough", "s")]),
        ("这是**重点**内容", "这是重点内容", [("bold", "重点")]),
        ("# Title\ntext", "Title\n\ntext", [("bold", "Title")]),
        ("**run `ls` now**", "run ls now", [("bold", "run "), ("code", "ls"), ("bold", " now")]),
        ("> a\n> > b", "a\nb", [("blockquote", "a\nb")]),
        ("- a\n  - b\n- c", "• a\n  • b\n• c", []),
        ("7. a\n9. b", "7. a\n9. b", []),
        ("```py\n  x\n```", "  x", [("pre", "  x")]),
        ("```\nnever closed", "never closed", [("pre", "never closed")]),
        ("[`docs`](https://example.org/a)", "docs", [("text_link", "docs")]),
        ("[a](http://localhost:1) [b](./b.py)", "a (http://localhost:1) b (./b.py)", []),
        ("<https://example.org>", "https://example.org", []),
        ("|a|名|\n|-|-|\n|ccc|d|", "a   | 名\n--- | --\nccc | d", [("pre", "a   | 名\n--- | --\nccc | d")]),
    ],
)
def test_formatting_becomes_entities(markdown, text, expected):
    (message,) = messages(markdown)
    assert (message["text"], styles(message)) == (text, expected)


@pytest.mark.parametrize(
    "text",
    [
        "List<String> and git checkout <branch>",
        "<think>\nhm\n</think>\nanswer",
        "$HOME/$USER costs $5 || $10 ||",
        "__init__.py, my_var_name, @my_cool_bot",
        "2*3*4 and 2**3**4",
        "unclosed **bold",
        "[j](javascript:x)",
        "[^1]: footnote",
        "?a=1&copy;=2",
        "|a|\n|-|\n|b|surplus|",
        ">" * 40 + " deep",
        "#",
    ],
)
def test_what_only_looks_like_markup_stays_as_written(text):
    assert messages(text) == [{"text": text, "entities": []}]


def test_a_cut_falls_between_paragraphs_if_it_can():
    first, second = "a " * 1500 + "end", "b\n" * 1000 + "end"
    assert [message["text"] for message in messages(f"{first}\n\n{second}")] == [first, second]


@pytest.mark.parametrize("character", ["😀", "👩‍👩‍👧", "👍🏽", "e\u0301"])
def test_a_cut_leaves_characters_whole(character):
    first, *others = (message["text"] for message in messages("x" + character * 3000))
    assert others
    assert "".join([first, *others]) == "x" + character * 3000
    assert not any(text.replace(character, "") for text in others)


def test_no_entity_is_lost_to_the_limit_of_a_hundred():
    sent = messages(" ".join(f"**w{n}**" for n in range(600)))
    assert [style for message in sent for style in styles(message)] == [("bold", f"w{n}") for n in range(600)]


MARKS = [
    *[
        "*",
        "**",
        "***",
        "_",
        "__",
        "~~",
        "`",
        "``",
        "[",
        "]",
        "(",
        ")",
        "![",
        "<",
        ">",
        "|",
        "\\",
        "&",
        ";",
        "#",
    ],
    *[
        " ",
        " ",
        " ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\n    ",
        "\n> ",
        "\n- ",
        "\n  - ",
        "\n3. ",
        "\n# ",
        "\n---\n",
    ],
    *["\n```\n", "\n```", "\n~~~", "\n|-|-|\n", "<!--", "-->", "$", '"', "\n" + "> " * 25],
    *["😀", "👩‍👩‍👧", "中文", "\u200b", "\x00", "\x1b", "\ud83d", "\u2028", "\xa0"],
]
SHAPES = [
    *[
        "{}",
        "{}",
        "{}",
        " **{}** ",
        " *{}* ",
        " `{}` ",
        " ~~{}~~ ",
        "<{}>",
        "\n[{}]: {}\n",
        " **{} `{}` _{}_** ",
    ],
    *["[{}](https://example.org/{})", '[{}]({} "{}")', "![{}](http://localhost/{})", "[](https://a.org/{})"],
    *["\n```{} {}\n{}\n```\n", "\n```{}\n{}\n```\n", "\n\n|{}|{}|\n|-|-|\n|[{}](https://a.org/{})|{}|\n"],
    "\n\n|{}|\n|-|\n|{}|{}|\n",
]
WORD = re.compile(r"w\d+x")


def random_markdown(generator):
    words = (f"w{number}x" for number in range(10**6))
    noise = generator.choice([0.05, 0.4, 0.8])
    return "".join(
        generator.choice(MARKS)
        if generator.random() < noise
        else generator.choice(SHAPES).format(*(next(words) for _ in range(5))) + generator.choice(["", " "])
        for _ in range(generator.choice([2, 5, 10, 10, 20, 20, 40, 40, 80, 700]))
    )


@pytest.mark.parametrize("seed", range(2))
def test_no_markdown_loses_a_word_or_makes_a_message_that_telegram_refuses(seed):
    generator = random.Random(seed)
    head = Styled("[alpha]\n", (Span("bold", 0, 7),)) if seed % 2 else Styled()
    formatted = cut = 0
    for _ in range(100):
        markdown = random_markdown(generator)
        sent = messages(markdown, head)
        hidden = [e.get("url", "") + e.get("language", "") for message in sent for e in message["entities"]]
        shown = " ".join([*(message["text"] for message in sent), *hidden])
        assert set(WORD.findall(markdown)) <= set(WORD.findall(shown)), markdown
        formatted += any(len(message["entities"]) > len(head.spans) for message in sent)
        cut += len(sent) > 1
    # Sending everything as plain text would pass the rest.
    assert formatted > 50
    assert cut > 0
