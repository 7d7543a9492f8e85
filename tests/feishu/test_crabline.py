"""The connector against the Feishu server of crabline, which others wrote."""

import json

import httpx
import pytest

from agentmesh_feishu import Feishu
from tests.feishu.driver import text_of
from tests.real.crabline import crabline
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]


async def test_direct_chats_groups_pieces_and_acknowledgements(mesh, tmp_path):
    record = tmp_path / "calls.jsonl"

    def recorded(stage):
        lines = record.read_text().split("\n")[:-1] if record.exists() else []
        return [body for line in lines if (body := json.loads(line)["body"])["stage"] == stage]

    async def take_turn(turn):
        if turn.text == "stream":
            await turn.progress("so far")
            await until(lambda: recorded("outbound.accepted"))
        return f"**{turn.text.split()[-1]}** it is"

    said = [
        {"senderId": "ou_eve", "chatId": "oc_eve", "text": "let me in"},
        {"chatId": "oc_ann", "text": "stream"},
        {"chatId": "oc_ann", "text": "春" * 50, "fragments": 4, "fragmentOrder": [2, 0, 3, 1]},
        {"chatId": "oc_team", "chatType": "group", "text": "@beta plan", "messageId": "om_plan"},
    ]
    with crabline("startFeishuServer", recorderPath=str(record)) as server:
        keys = {"app_id": server["appId"], "app_secret": server["appSecret"], "base_url": server["baseUrl"]}
        mesh.agent("alpha")(take_turn)
        mesh.agent("beta")(take_turn)
        mesh.add("bot", Feishu(**keys, allow="ou_ann", groups="oc_team"), agent="alpha")
        admin = {"X-Crabline-Admin-Token": server["adminToken"]}
        async with mesh, httpx.AsyncClient(headers=admin, trust_env=False, timeout=30) as client:
            # It has no edits, so the draft stays and the answer is a message of its own.
            for message, posts in zip(said, (0, 2, 3, 4), strict=True):
                body = {"senderId": "ou_ann"} | message
                (await client.post(server["endpoints"]["adminInboundUrl"], json=body)).raise_for_status()
                await until(lambda posts=posts: len(recorded("outbound.accepted")) == posts)
            await until(lambda: len(recorded("sdk.ack")) == 4 and len(recorded("websocket.pong")) > 1)

    posts = [each["message"] for each in recorded("outbound.accepted")]
    assert [(each["chat_id"], each.get("parent_id"), text_of(each)) for each in posts] == [
        ("oc_ann", None, "so far"),
        ("oc_ann", None, "stream it is"),
        ("oc_ann", None, "春" * 50 + " it is"),
        ("oc_team", "om_plan", "[beta]\nplan it is"),
    ]
    assert {each["code"] for each in recorded("sdk.ack")} == {200}
    # It ends a connection on which a frame is wrong.
    assert len(recorded("websocket.connected")) == 1
