import pytest

from agentmesh.builtin.openai.thinking import without_thinking

THOUGHT = "Should I ask @artist? No."
OPENED = [
    ("<think>", "</think>"),
    ("\n<THINK>\n", "\n</Think>\n\n"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("<antThinking>", "</antThinking>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]


def drafts(text, **options):
    return {without_thinking(text[:end], whole=False, **options).text.strip() for end in range(len(text) + 1)}


@pytest.mark.parametrize(("opener", "closer"), OPENED)
def test_thinking_is_in_neither_the_answer_nor_any_draft(opener, closer):
    text = f"{opener}{THOUGHT}{closer}It is 4."
    assert without_thinking(text).text == "It is 4."
    assert drafts(text) == drafts("It is 4.")


@pytest.mark.parametrize("closer", [closer for _, closer in OPENED])
def test_a_closing_tag_alone_ends_thinking_too(closer):
    text = f"{THOUGHT}{closer}It is 4."
    answer = without_thinking(text)
    assert (answer.text, answer.began_in_thought) == ("It is 4.", True)
    assert drafts(text, starts_thinking=True) == drafts("It is 4.")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a</think>It is <think>b</think>4.", "It is 4."),
        ("<think>\n\n</think>\n\nIt is 4.", "It is 4."),
        ("<think>a ``` b `c</think>Use `x`.", "Use `x`."),
        ("a ``` b</think>Use:\n```\nx\n```", "Use:\n```\nx\n```"),
        ("Try:\n```\nx\n</think>It is 4.", "It is 4."),
        ("It`s 4, no @artist.</think>Use `x`.", "Use `x`."),
        ("<think>It ends at `</think>`, @artist.</think>Use `</think>`.", "Use `</think>`."),
        ("<think>a</thinking>It is 4.", "It is 4."),
        ("<think>a</think>It is 4.</think>", "It is 4."),
        ("<think>never closed, @artist", ""),
        ("It is 4.\n<think>never closed, @artist", "It is 4."),
    ],
)
def test_untidy_thinking_goes_too(text, answer):
    assert without_thinking(text).text == answer


@pytest.mark.parametrize(
    "text",
    [
        "Write `<think>x</think>` first.",
        "`<think>` opens it, and ``</think>`` closes it.",
        "Like so:\n```xml\n<think>x</think>\n```\nDone.",
        "```\n</think>\n```",
        "```<think>x</think>``` or 用`</think>`结束",
        "Like so:\n~~~\n</think>\n~~~",
        "Like so:\n```xml\n<think>x</think>\ny",
        "Like so:\n\n    <think>x</think>\n",
        'Split at "</think>" and keep the rest.',
        "Models write <think> first and </think> last.",
        "The record: <reasoning>cheap</reasoning>",
        "<thinker>Kant</thinker> has 1 < 2",
        "  indented, and no tag <",
    ],
)
def test_a_tag_in_code_or_spoken_of_stays(text):
    assert without_thinking(text).text == text


def test_a_model_that_repeats_itself_for_long_is_read_to_its_end():
    assert without_thinking("<think>a</think>b" * 10_000).text == "b" * 10_000
