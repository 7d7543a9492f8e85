import json

import pytest

from agentmesh.builtin.openai import completion as module
from agentmesh.builtin.openai.completion import Completion
from agentmesh.builtin.openai.failures import error_text
from agentmesh.connector import AgentError


def event(finish_reason=None, **delta):
    chunk = {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n"


def read(text, *, streamed=True):
    completion = Completion(streamed)
    for byte in text.encode():
        completion.feed(bytes([byte]))
    completion.end()
    return completion


def test_text_survives_any_split_and_unicode_line_separators():
    extras = ': keep-alive\n\nevent: x\ndata: {"choices": [], "usage": {}}\n\n'
    stream = event(content="你\u2028好") + extras + event(content=None) + event(content="!") + "data:[DONE]"
    assert read(stream).text == "你\u2028好!"


def test_interleaved_calls_are_told_apart_by_index():
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "one", "arguments": '{"x"'}},
        {"index": 1, "id": "b", "function": {"name": "two"}},
        {"index": 0, "function": {"arguments": ": 1}"}},
    ]
    calls = read("".join(event(tool_calls=[piece]) for piece in pieces) + event("tool_calls")).calls
    assert [(call.id, call.name, call.parsed()) for call in calls] == [
        ("a", "one", {"x": 1}),
        ("b", "two", {}),
    ]


def test_calls_with_one_index_are_told_apart_by_id():
    pieces = [{"index": 0, "id": name, "function": {"name": name, "arguments": {"x": 1}}} for name in "ab"]
    calls = read(event("stop", tool_calls=pieces)).calls
    assert [(call.name, call.parsed()) for call in calls] == [("a", {"x": 1}), ("b", {"x": 1})]


@pytest.mark.parametrize(
    ("text", "streamed", "words"),
    [
        (event(content="half"), True, "hung up"),
        (event(content="half") + 'data: {"error": {"message": "overloaded"}}\n', True, "overloaded"),
        ("data: nonsense\n", True, "no chat completion"),
        (event(content=5), True, "no chat completion"),
        ("<html>Welcome</html>", False, "base_url.*Welcome"),
        ('{"choices": []}', False, "no chat completion"),
        ("[]", False, "no chat completion"),
        (event(tool_calls=[{"id": str(n)} for n in range(33)]), True, "more than 32 tools"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_answer_is_a_failure(text, streamed, words):
    with pytest.raises(AgentError, match=words):
        read(text, streamed=streamed)


def test_an_endless_answer_is_a_failure(monkeypatch):
    monkeypatch.setattr(module, "MAX_RESPONSE_BYTES", 100)
    with pytest.raises(AgentError, match="too long"):
        read("x" * 101)


@pytest.mark.parametrize(
    "body", [b'{"error": {"message": "no"}}', b'{"error": "no"}', b'{"detail": "no"}', b"no\n"]
)
def test_the_gist_of_an_error_is_found(body):
    assert error_text(body) == "no"


def test_a_keep_alive_is_no_piece_of_work():
    completion = Completion(streamed=True)
    completion.feed(b': waiting\n\ndata: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n')
    assert completion.pieces == 0
    completion.feed(b'data: {"choices": [{"delta": {"reasoning": "hm"}}]}\n\n')
    assert (completion.pieces, completion.text) == (1, "")
