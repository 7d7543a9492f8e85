"""A gateway made of captured frames, for the faults that the real one won't produce."""

import json
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.real.openclaw import merged

CAPTURE = [json.loads(line) for line in Path(__file__).with_name("frames.jsonl").read_text().splitlines()]


def frames(scene, sender="gateway"):
    return [line["frame"] for line in CAPTURE if (line["scene"], line["from"]) == (scene, sender)]


def hello(**changes):
    return merged(frames("handshake")[1], {"payload": changes})


def refusal(message, *, code="INVALID_REQUEST", **details):
    return {"type": "res", "ok": False, "error": {"code": code, "message": message, "details": details}}


class FakeGateway:
    """Answers ``connect`` with ``greeting``, ``agent`` with ``turn``, and anything else with nothing much."""

    def __init__(self, greeting, turn):
        self.greeting = greeting
        self.turn = turn
        self.requests = []
        self.sockets = []

    def received(self, method):
        return [request["params"] for request in self.requests if request["method"] == method]

    async def serve(self, socket):
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            await socket.send(json.dumps(frames("handshake")[0]))
            async for data in socket:
                request = json.loads(data)
                self.requests.append(request)
                answers = {"connect": [self.greeting], "agent": self.turn}
                for frame in answers.get(request["method"], [{"type": "res", "ok": True, "payload": {}}]):
                    await socket.send(
                        json.dumps(addressed(frame, request)) if isinstance(frame, dict) else frame
                    )


def addressed(frame, request):
    if frame["type"] == "res":
        return frame | {"id": request["id"]}
    return merged(frame, {"payload": {"runId": request["params"]["idempotencyKey"]}})


@asynccontextmanager
async def fake_gateway(*, greeting=None, turn=None, port=0, **options):
    fake = FakeGateway(greeting or hello(), turn or frames("agent turn"))
    async with serve(fake.serve, "127.0.0.1", port, **options) as server:
        fake.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield fake
