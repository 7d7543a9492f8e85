"""An OpenAI-compatible model that does what a test's script says, for real agents to run against."""

import itertools
import json
import threading
import time
import traceback
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# OpenClaw appends this as a user message of its own, after the real one.
INTERNAL_CONTEXT = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>"


class Tokens(NamedTuple):
    """What one answer used, or several together. The cached tokens are among the input tokens."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int

    @classmethod
    def of(cls, usage):
        """The same three figures of anything that has them, such as ``Result.usage``."""
        return cls(usage.input_tokens, usage.output_tokens, usage.cached_tokens)

    @classmethod
    def varied(cls, number):
        """Unlike its neighbours', so that an answer counted twice or never can't give the right sum."""
        return cls(1000 + number * 137 % 1009, 20 + number * 29 % 101, 100 + number * 53 % 401)

    def on_the_wire(self):
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        }


@dataclass
class Say:
    """Answer with text. ``chunks`` is a number of pieces, or the pieces; ``delay`` precedes each."""

    text: str
    chunks: int | list[str] = 1
    delay: float = 0.0
    #: Reasoning is streamed first, until this is set.
    thinks_until: threading.Event | None = None
    #: What the answer says that it used. None leaves the figures to the model.
    tokens: Tokens | None = None

    def pieces(self):
        if not isinstance(self.chunks, int):
            return list(self.chunks)
        size = max(1, -(-len(self.text) // self.chunks))
        return [self.text[start : start + size] for start in range(0, len(self.text), size)]


@dataclass
class Call:
    """Call a tool, after saying ``narration``."""

    name: str
    arguments: dict = field(default_factory=dict)
    narration: str = ""


@dataclass
class Fail:
    """Answer with an HTTP error. Agents retry a 500 for a long time, and give up on a 400."""

    status: int = 400
    message: str = "scripted failure"


@dataclass
class Hang:
    """Send nothing until the event is set, then do ``then``."""

    release_event: threading.Event = field(default_factory=threading.Event)
    then: str | Say | Call | Fail = "released"


def text_of(message):
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


def is_user_turn(message):
    return message["role"] == "user" and not text_of(message).lstrip().startswith(INTERNAL_CONTEXT)


@dataclass
class Request:
    body: dict = field(repr=False)
    #: Look-ups ignore letter case.
    headers: object = field(repr=False)
    #: What its answer said that it used. None if it failed, or was cut off before its end.
    served: Tokens | None = None

    @property
    def messages(self):
        return self.body.get("messages", [])

    @property
    def system(self):
        return "\n".join(text_of(m) for m in self.messages if m["role"] in ("system", "developer"))

    @property
    def user_texts(self):
        return [text_of(message) for message in self.messages if is_user_turn(message)]

    @property
    def last_user(self):
        return (self.user_texts or [""])[-1]

    @property
    def tool_names(self):
        return [tool["function"]["name"] for tool in self.body.get("tools") or []]

    @property
    def tool_results(self):
        """What tools have returned since the last user turn."""
        results = []
        for message in self.messages:
            if is_user_turn(message):
                results = []
            elif message["role"] == "tool":
                results.append(text_of(message))
        return results

    @property
    def images(self):
        """The URL of every image in the conversation, usually a ``data:`` one."""
        contents = [m["content"] for m in self.messages if isinstance(m.get("content"), list)]
        return [p["image_url"]["url"] for parts in contents for p in parts if p.get("type") == "image_url"]


def echo(request):
    return f"echo: {request.last_user}"


class ScriptedModel:
    """Serves on loopback. ``script`` maps a Request to an action, in the thread of that request."""

    def __init__(self, script=echo, *, port=0):
        self.script = script
        self.requests = []
        self.closing = threading.Event()
        self._answers = itertools.count()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.model = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def tally(self, since=0, where=lambda request: True):
        """The tokens served for ``requests[since:]``, or for those of them that ``where`` picks."""
        served = [request.served for request in self.requests[since:] if request.served and where(request)]
        return Tokens(*map(sum, zip(Tokens(0, 0, 0), *served, strict=True)))

    def charge(self, request, say):
        request.served = say.tokens or Tokens.varied(next(self._answers))
        return request.served.on_the_wire()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # A cancelled turn hangs up in mid-answer.

    def do_GET(self):
        if self.path.rstrip("/") != "/v1/models":
            return self.fail(Fail(404, f"no such path: {self.path}"))
        entry = {"id": "scripted", "object": "model", "created": 0, "owned_by": "tests"}
        return self.send_json(200, {"object": "list", "data": [entry]})

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            return self.fail(Fail(404, f"no such path: {self.path}"))
        return self.play(Request(json.loads(data), self.headers), self.answer)

    def play(self, request, answer):
        model = self.server.model
        model.requests.append(request)
        try:
            action = model.script(request)
        except Exception as error:
            traceback.print_exc()
            action = Fail(400, f"the script raised {error!r}")
        if isinstance(action, Hang):
            while not action.release_event.wait(0.05):
                if model.closing.is_set():
                    return None
            action = action.then
        if isinstance(action, Fail):
            return self.fail(action)
        return answer(request, Say(action) if isinstance(action, str) else action)

    def answer(self, request, action):
        say, calls, finish = action, [], "stop"
        if isinstance(action, Call):
            function = {"name": action.name, "arguments": json.dumps(action.arguments)}
            calls = [{"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}]
            say, finish = Say(action.narration), "tool_calls"
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": "scripted"}
        if request.body.get("stream"):
            self.stream(request, head | {"object": "chat.completion.chunk"}, say, calls, finish)
            return
        time.sleep(say.delay)
        message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        usage = self.server.model.charge(request, say)
        self.send_json(200, head | {"object": "chat.completion", "choices": [choice], "usage": usage})

    def stream(self, request, head, say, calls, finish):
        def send(delta, finish_reason=None, **extra):
            chunk = head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
            self.wfile.write(f"data: {json.dumps(chunk | extra)}\n\n".encode())

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        send({"role": "assistant", "content": ""})
        while say.thinks_until and not say.thinks_until.wait(0.1):
            send({"reasoning_content": f"A thought, {uuid.uuid4().hex}. "})
        for piece in say.pieces():
            time.sleep(say.delay)
            send({"content": piece})
        for index, call in enumerate(calls):
            send({"tool_calls": [call | {"index": index}]})
        send({}, finish, usage=self.server.model.charge(request, say))
        self.wfile.write(b"data: [DONE]\n\n")

    def fail(self, action):
        self.send_json(action.status, {"error": {"message": action.message, "type": "scripted_error"}})

    def send_json(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
