import logging

import httpx
import pytest

from agentmesh_discord.api import Api
from tests.kit.bots.clock import SteppingClock

pytestmark = pytest.mark.anyio


async def times_of(chats, *first_answers, methods=None):
    """When each request left, for one call to each of these chats in turn."""
    clock, times, answers = SteppingClock(), [], [*first_answers]

    def answer(request):
        times.append(clock.now())
        return answers.pop(0) if answers else httpx.Response(204)

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as client:
        api = Api(client, "http://127.0.0.1/api", "a.b.c", clock, logging.getLogger("test"))
        for chat, method in zip(chats, methods or ["POST"] * len(chats), strict=True):
            await api.call(chat, method, f"/channels/{chat}/messages")
    return times


async def test_a_chat_gets_five_calls_in_five_seconds():
    assert await times_of("1111112") == [0, 0, 0, 0, 0, 5, 5]


async def test_an_empty_bucket_holds_back_only_its_chats_posts():
    empty = httpx.Response(204, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset-After": "2.5"})
    assert await times_of("121", empty) == [0, 0, 2.5]
    assert await times_of("111", empty, methods=["POST", "GET", "POST"]) == [0, 0, 2.5]


@pytest.mark.parametrize(
    "answer",
    [{"json": {"retry_after": 7, "global": False}}, {"text": "<html>", "headers": {"Retry-After": "7"}}],
)
async def test_a_429_is_waited_out(answer):
    assert await times_of("1", httpx.Response(429, **answer)) == [0, 7]


@pytest.mark.parametrize(
    ("url", "is_followed"),
    [
        ("wss://gateway-us-east1-b.discord.gg", True),
        ("https://cdn.discordapp.com/attachments/1/2/a.png?hm=3", True),
        ("ws://gateway.discord.gg", False),
        ("http://discord.com/a.png", False),
        ("https://notdiscordapp.com/a.png", False),
        ("https://cdn.discordapp.com@example.org/a.png", False),
    ],
)
def test_only_discords_addresses_are_followed(url, is_followed):
    api = Api(None, "https://discord.com/api", "a.b.c", SteppingClock(), logging.getLogger("test"))
    assert api.is_discords(url) == is_followed
