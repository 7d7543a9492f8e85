"""Slack's own SDK against the stand-in, and its models against the connector's blocks."""

import pytest
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.models.blocks import Block
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse
from slack_sdk.web.async_client import AsyncWebClient

from agentmesh.kit import markdown
from agentmesh_slack.markup import closed, content
from tests.slack.fake import ANN, BOT, GROUP, direct
from tests.waiting import until

pytestmark = pytest.mark.anyio

BODY = content(markdown.parse("**a** [b](https://example.org)\n> c\n\n```\nd\n```"), {"Yes": "yes:1"})


@pytest.fixture
def web(slack, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    return AsyncWebClient(slack.token, base_url=f"{slack.url}/api/")


async def test_the_sdk_takes_and_confirms_each_kind_of_envelope_and_follows_a_refresh(slack, web):
    client, got = SocketModeClient(slack.app_token, web_client=web), []

    async def listener(client, request):
        got.append(request)
        await client.send_socket_mode_response(SocketModeResponse(request.envelope_id))

    client.socket_mode_request_listeners.append(listener)
    try:
        await client.connect()
        await until(lambda: slack.sockets)
        posted = await web.chat_postMessage(channel=GROUP, **BODY)
        await slack.press(ANN, slack.find(GROUP, posted["ts"]), 0)
        await slack.command(ANN, GROUP, "stop")
        await until(lambda: len(slack.confirmed) == 3)
        await slack.sockets[0][0].send_json({"type": "disconnect", "reason": "refresh_requested"})
        await until(lambda: slack.connections == 2)
    finally:
        await client.close()
    assert [each.type for each in got] == ["events_api", "interactive", "slash_commands"]
    assert got[0].payload["event"]["bot_id"] == BOT and got[1].payload["actions"][0]["value"] == "yes:1"


async def test_the_sdk_makes_every_call_that_the_connector_makes(slack, web):
    assert (await web.auth_test())["bot_id"] == BOT
    assert (await web.users_info(user=ANN))["user"]["name"] == "ann"
    assert (await web.conversations_open(users=ANN))["channel"]["id"] == direct(ANN)
    one, two, three = [(await web.chat_postMessage(channel=GROUP, text=text))["ts"] for text in "123"]
    await web.chat_update(channel=GROUP, ts=one, text="edited")
    await web.chat_delete(channel=GROUP, ts=two)
    await web.chat_postEphemeral(channel=GROUP, user=ANN, text="psst")
    pages = [page["messages"] async for page in await web.conversations_history(channel=GROUP, limit=1)]
    assert [[each["text"] for each in page] for page in pages] == [["3"], ["edited"]]
    await web.files_upload_v2(channel=GROUP, thread_ts=three, filename="a.bin", content=b"\0\xff")
    _, shared = (await web.conversations_replies(channel=GROUP, ts=three))["messages"]
    assert slack.content_of(shared["files"][0]) == b"\0\xff"


async def test_the_sdk_understands_its_refusals(slack, web):
    with pytest.raises(SlackApiError, match="invalid_auth"):
        await web.auth_test(token="xoxb-wrong")

    class Lifting(AsyncRateLimitErrorRetryHandler):
        async def prepare_for_next_attempt_async(self, *, state, response, **more):
            assert "2" in response.headers["Retry-After"]
            slack.limited.clear()
            state.next_attempt_requested = True

    slack.limited.add(GROUP)
    web.retry_handlers.append(Lifting())
    assert (await web.chat_postMessage(channel=GROUP, text="at last"))["ok"] and not slack.limited


def test_the_sdks_models_accept_the_connectors_blocks():
    for blocks in (BODY["blocks"], closed(BODY, "Allowed.")["blocks"]):
        assert [block.to_dict() for block in Block.parse_all(blocks)] == blocks
