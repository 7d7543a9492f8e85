import itertools
import string

import pytest

from agentmesh.routing.text.topics import related, topic_of


@pytest.mark.parametrize(
    "text", ["", "yes", "OK, go on please", "@beta why?", "42", "继续", "好的，请继续吧", "👍"]
)
def test_a_short_message_has_no_topic_and_changes_none(text):
    assert topic_of(text) == frozenset()
    assert related(topic_of(text), topic_of("Explain quicksort"))


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("介绍一下快速排序", "快速排序的最坏情况是什么", True),
        ("介绍一下快速排序", "今天天气怎么样", False),
        ("介绍一下快速排序", "高铁有多快速", False),
        ("Explain Quicksort", "Is quicksort stable?", True),
        ("What is the weather in Oslo?", "What is the worst case in quicksort?", False),
        ("用python写排序", "Python packaging", True),
        ("@beta sort numbers", "@beta cook dinner", False),
        ("Расскажи про сортировку", "Покажи сортировку", True),
    ],
)
def test_related_means_a_shared_word_or_two_bigrams(first, second, same):
    assert related(topic_of(first), topic_of(second)) is same


def test_a_topic_is_bounded():
    text = " ".join(map("".join, itertools.product(string.ascii_lowercase, repeat=3)))
    assert len(topic_of(text)) == 200
