import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentmesh.serve.chunks import Chunks


def shown(*steps):
    chunks = Chunks()
    return "".join([getattr(chunks, method)(*arguments) or "" for method, *arguments in steps])


@given(st.text("ab \n中"), st.lists(st.integers(0, 30)), st.lists(st.integers(0, 30)))
def test_the_reply_arrives_once_whichever_drafts_come_and_whenever(reply, before, after):
    steps = [*(("draft", "t", reply[:n]) for n in before), ("reply", "t", reply)]
    assert shown(*steps, *(("draft", "t", reply[:n]) for n in after)) == reply.strip()


@pytest.mark.parametrize(
    ("steps", "text"),
    [
        (
            [("draft", "t", "Let me look."), ("draft", "t", "It"), ("reply", "t", "It is 4")],
            "Let me look.\n\nIt is 4",
        ),
        (
            [
                ("draft", "t", "Here\nMED"),
                ("draft", "t", "Here\nMEDIA: a.png\nBye"),
                ("reply", "t", "Here\nBye"),
            ],
            "Here\nBye",
        ),
        ([("draft", "t", "One\nTwo"), ("reply", "t", "One\n2")], "One\nTwo\n\n2"),
        (
            [("draft", "t", "@b do"), ("reply", "t", "@b do it"), ("reply", "u", "Done")],
            "@b do it\n\nDone",
        ),
        ([("draft", "t", "@b do"), ("reply", "t", "@b do it")], "@b do it"),
        ([("reply", "t", "Same"), ("reply", "t", "Same")], "Same\n\nSame"),
        (
            [
                ("draft", "t", "It"),
                ("aside", "b is down"),
                ("draft", "t", "It is"),
                ("reply", "t", "It is 4"),
            ],
            "It\n\nb is down\n\nis 4",
        ),
    ],
)
def test_text_is_neither_repeated_nor_lost(steps, text):
    assert shown(*steps) == text
