"""An endpoint that gives the same answers streamed or whole, as the request asks."""

import json
from contextlib import contextmanager

from agentmesh.builtin.openai import OpenAI
from tests.testing.endpoint import endpoint


def says(content, finish="stop", usage=None, **fields):
    message = {"role": "assistant", "content": content, **fields}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def calls(tool, usage=None, extras=(), message=(), **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": "c1", "type": "function", "function": function, **dict(extras)}
    return says(**{"content": "", **dict(message)}, finish="tool_calls", usage=usage, tool_calls=[call])


def fails(status, message, **error):
    return status, "application/json", json.dumps({"error": {"message": message, **error}})


def events(answer, with_usage):
    """As OpenAI does: a character at a time, and the usage in a last event only if it was asked for."""
    [choice] = answer["choices"]
    deltas = []
    for key, value in choice["message"].items():
        if key in ("content", "reasoning_content") and value and isinstance(value, str):
            deltas += [{key: character} for character in value]
        elif key == "tool_calls":
            deltas += [{key: [call | {"index": index}]} for index, call in enumerate(value)]
        else:
            deltas.append({key: value})
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]})
    chunks += [{"choices": [], "usage": answer["usage"]}] if with_usage else []
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


@contextmanager
def provider(mesh, *answers, keys=(), **options):
    """Adds the agent "llm", which gets these answers and then the last again. Yields its requests.

    An answer may be a function of the request.
    """
    requests = []

    def respond(request):
        requests.append(request)
        answer = answers[min(len(requests), len(answers)) - 1]
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, tuple):
            return answer
        if request["stream"]:
            return 200, "text/event-stream", events(answer, "stream_options" in request)
        return 200, "application/json", json.dumps(answer)

    with endpoint(respond) as url:
        mesh.add("llm", OpenAI(**{"base_url": url, "model": "m", **dict(keys)}), **options)
        yield requests


def said(request, role):
    return [message["content"] for message in request["messages"] if message["role"] == role]
