"""The scripted model behind Anthropic's, Gemini's and OpenAI's Responses API too, for the coding agents.

A script sees every request in the chat form, with the original in ``request.body["original"]``.
"""

import json
import uuid
from functools import partial

from tests.real.model import Call, Request, Say, ScriptedModel, _Handler

#: Of each answer's input tokens, so many are written to the cache where the API tells that.
CACHE_WRITES = 7
#: Of its output tokens, so many are thoughts.
THOUGHTS = 3


class ManyApiModel(ScriptedModel):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._server.RequestHandlerClass = _ManyApis
        self.root = self.url.removesuffix("/v1")


class _ManyApis(_Handler):
    def do_POST(self):
        path = self.path.partition("?")[0]
        api = next((api for ending, api in _APIS.items() if path.endswith(ending)), None)
        if api is None:
            return super().do_POST()
        read, write = api
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages, tools = read(body)
        tools = [{"function": {"name": name}} for name in tools]
        request = Request({"messages": [*messages], "tools": tools, "original": body}, self.headers)
        return self.play(request, partial(self.answer_with, write))

    def answer_with(self, write, request, action):
        call = action if isinstance(action, Call) else None
        say = Say(call.narration) if call else action
        self.server.model.charge(request, say)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        for event in write(request.body["original"], say.text, call, request.served):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or [])


def _read_anthropic(body):
    def messages():
        for message in body["messages"]:
            content = message["content"]
            results = [] if isinstance(content, str) else [p for p in content if p["type"] == "tool_result"]
            yield from ({"role": "tool", "content": _text(part.get("content"))} for part in results)
            if not results:
                yield {"role": message["role"], "content": _text(content)}

    return messages(), [tool["name"] for tool in body.get("tools", [])]


def _write_anthropic(body, text, call, tokens):
    usage = {
        "input_tokens": tokens.input_tokens - tokens.cached_tokens - CACHE_WRITES,
        "cache_read_input_tokens": tokens.cached_tokens,
        "cache_creation_input_tokens": CACHE_WRITES,
        "output_tokens": 1,
    }
    head = {"id": _id("msg"), "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield {"type": "message_start", "message": head | {"usage": usage}}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})] if text else []
    if call:
        use = {"type": "tool_use", "id": _id("toolu"), "name": call.name, "input": {}}
        blocks.append((use, {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": tokens.output_tokens}}
    yield {"type": "message_stop"}


def _read_responses(body):
    messages = [
        {"role": item.get("role", "tool"), "content": _text(item.get("content") or item.get("output"))}
        for item in body["input"]
        if "role" in item or "output" in item
    ]
    tools = [
        f"{tool['name']}.{member['name']}" if member is not tool else tool.get("name", tool["type"])
        for tool in body.get("tools", [])
        for member in tool.get("tools", [tool])
    ]
    return messages, tools


def _write_responses(body, text, call, tokens):
    id = _id("resp")
    yield {"type": "response.created", "response": {"id": id}}
    if text:
        message = {"type": "message", "id": _id("msg"), "role": "assistant"}
        yield {"type": "response.output_item.added", "item": message | {"content": []}}
        yield {"type": "response.output_text.delta", "item_id": message["id"], "delta": text}
        content = [{"type": "output_text", "text": text}]
        yield {"type": "response.output_item.done", "item": message | {"content": content}}
    if call:
        namespace, _, name = call.name.rpartition(".")
        item = {"type": "function_call", "call_id": _id("call"), "name": name, "namespace": namespace or None}
        yield {"type": "response.output_item.done", "item": item | {"arguments": json.dumps(call.arguments)}}
    usage = {
        "input_tokens": tokens.input_tokens,
        "input_tokens_details": {"cached_tokens": tokens.cached_tokens},
        "output_tokens": tokens.output_tokens,
        "output_tokens_details": {"reasoning_tokens": THOUGHTS},
        "total_tokens": tokens.input_tokens + tokens.output_tokens,
    }
    yield {"type": "response.completed", "response": {"id": id, "usage": usage}}


def _read_gemini(body):
    def messages():
        for content in body["contents"]:
            results = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
            yield from ({"role": "tool", "content": json.dumps(result["response"])} for result in results)
            if text := _text(content["parts"]).strip():
                yield {"role": "user" if content["role"] == "user" else "assistant", "content": text}

    groups = body.get("tools", [])
    return messages(), [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]


def _write_gemini(body, text, call, tokens):
    parts = [{"text": text}] if text else []
    if call:
        parts.append({"functionCall": {"name": call.name, "args": call.arguments}})
    usage = {
        "promptTokenCount": tokens.input_tokens,
        "cachedContentTokenCount": tokens.cached_tokens,
        "candidatesTokenCount": tokens.output_tokens - THOUGHTS,
        "thoughtsTokenCount": THOUGHTS,
        "totalTokenCount": tokens.input_tokens + tokens.output_tokens,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    yield {"candidates": [candidate], "usageMetadata": usage}


_APIS = {
    "/v1/messages": (_read_anthropic, _write_anthropic),
    "/v1/responses": (_read_responses, _write_responses),
    ":streamGenerateContent": (_read_gemini, _write_gemini),
}
