import json

import pytest

from agentmesh.builtin.openai.failures import Overflow, Reported, failure
from agentmesh.builtin.openai.patience import TryLater

OVERFLOWS = {
    "by its code": (400, {"message": "No.", "code": "context_length_exceeded"}),
    "OpenAI": (400, "Your input exceeds the context window of this model"),
    "vLLM": (400, "This model's maximum context length is 8192 tokens. However, you requested 9000"),
    "llama.cpp": (400, "request (1400 tokens) exceeds the available context size (1024 tokens)"),
    "LM Studio": (400, "tokens to keep from the initial prompt is greater than the context length"),
    "Ollama": (400, "prompt too long; exceeded max context length by 12 tokens"),
    "Anthropic": (400, "prompt is too long: 213462 tokens > 200000 maximum"),
    "Bedrock": (400, "Input is too long for requested model."),
    "Gemini": (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)"),
    "xAI": (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens"),
    "Groq": (400, "Please reduce the length of the messages or completion"),
    "Mistral": (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
    "Together": (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)"),
    "Copilot": (400, "prompt token count of 70000 exceeds the limit of 64000"),
    "MiniMax": (400, "invalid params, context window exceeds limit"),
    "Kimi": (400, "Your request exceeded model token limit: 262144"),
    "DashScope": (400, "Range of input length should be [1, 30720]"),
    "Z.ai": (400, "Prompt exceeds max length"),
    "with an image": (400, "Total tokens of image and text exceed max message tokens"),
    "with the answer": (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
    "as a sum": (400, "prompt (3000) plus max_tokens (2000) exceeds the context length"),
    "a gateway": (413, "Request Entity Too Large"),
}


def body_of(error):
    return json.dumps({"error": {"message": error} if isinstance(error, str) else error}).encode()


@pytest.mark.parametrize(("status", "error"), OVERFLOWS.values(), ids=OVERFLOWS)
def test_each_servers_words_for_an_overflow_are_known(status, error):
    assert isinstance(failure(status, body_of(error)), Overflow)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "max_tokens is too large: 99999. This model supports at most 16384 completion tokens"),
        (400, "Invalid 'tools[0].function.name': string too long. Expected maximum length 64"),
        (400, "max_tokens exceeds the maximum of 8192"),
        (400, "max_tokens=9000 cannot be greater than max_model_len=4096"),
        (400, "`max_completion_tokens` (9000) is greater than the context length"),
        (400, "temperature exceeds the limit of 2"),
        (400, "The image exceeds the maximum size"),
        (400, "The context of this request violates the content policy"),
        (422, {"detail": [{"msg": "Field required", "input": "my prompt is too long"}]}),
        (429, "Too many tokens, please wait before trying again"),
        (401, "maximum context length"),
    ],
)
def test_another_error_is_no_overflow(status, error):
    assert not isinstance(failure(status, body_of(error)), Overflow)


def test_a_rate_that_only_hints_at_a_quota_is_waited_out():
    assert isinstance(failure(429, body_of("Resource has been exhausted (e.g. check quota).")), TryLater)


@pytest.mark.parametrize(
    ("error", "kind"), [(OVERFLOWS["llama.cpp"][1], Overflow), ({"message": "busy", "code": 429}, TryLater)]
)
def test_an_error_inside_a_stream_means_the_same(error, kind):
    assert isinstance(Reported(body_of(error)).meaning(), kind)
