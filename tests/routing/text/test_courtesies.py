import pytest

from agentmesh.routing.text.courtesies import is_courtesy


@pytest.mark.parametrize(
    "text",
    [
        "Thanks @artist!",
        "Thanks, @qa-lead, for the quick check.",
        "**@artist** great work, thank you! 🎉",
        "Done 👍",
        "👍",
        "OK",
        "You're welcome",
        "There you go. Let me know if you need anything else!",
        "收到",
        "谢谢 @桐香，辛苦了！",
        "¡Muchas gracias!",
        "ありがとうございます。",
    ],
)
def test_thanks_assent_and_a_sign_off_are_courtesies(text):
    assert is_courtesy(text)


@pytest.mark.parametrize(
    "text",
    [
        *("Yes", "No", "42", "B", "(B)", "+1", "Both", "All", "Now", "Good", "It works", "Roger", "@artist"),
        *(
            "是",
            "不",
            "我",
            "不知道",
            "没收到",
            "はい",
            "❌",
            "🦉",
            "=",
            "",
            "Not OK",
            "Done?",
            "`done`",
            '"OK"',
        ),
        *("Thanks! B", "Thanks, no.", "OK: 12:30:45", "Done: report.pdf", "Thanks @artist, it is Paris."),
        "谢谢@桐香答案是四",
    ],
)
def test_anything_with_content_is_not(text):
    assert not is_courtesy(text)
