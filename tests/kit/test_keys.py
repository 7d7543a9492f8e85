"""The chats take the same keys in the same way."""

import pytest

from agentmesh.connector import redact
from agentmesh_dingtalk import DingTalk
from agentmesh_discord import Discord
from agentmesh_feishu import Feishu
from agentmesh_matrix import Matrix
from agentmesh_slack import Slack
from agentmesh_telegram import Telegram


@pytest.mark.parametrize(
    ("chat", "secrets", "others"),
    [
        (Telegram, {"token": "1:of-telegram"}, {"allow": "42", "groups": "-42"}),
        (Discord, {"token": "a.of.discord"}, {"allow": "1" * 18, "groups": "2" * 18}),
        (Slack, {"token": "xoxb-of-bot", "app_token": "xapp-of-app"}, {"allow": "U012", "groups": "C012"}),
        (Matrix, {"token": "syt_of_matrix"}, {"allow": "@ann:example.org", "groups": "!room"}),
        (Feishu, {"app_secret": "of-feishu"}, {"app_id": "cli_a", "allow": "ou_a", "groups": "oc_a"}),
        (DingTalk, {"client_secret": "of-dingtalk"}, {"client_id": "ding", "allow": "ann", "groups": "cid1"}),
    ],
)
def test_pasted_values_give_the_same_channel_and_secrets_are_hidden(chat, secrets, others):
    pasted = {key: f" {value}\n" for key, value in (secrets | others).items()}
    channel = chat(**pasted, base_url="http://127.0.0.1:1/")
    assert (channel.allow, channel.groups) == ((others["allow"],), (others["groups"],))
    assert (channel.base_url, channel.proxy) == ("http://127.0.0.1:1", None)
    for key, secret in secrets.items():
        assert getattr(channel, key) == secret
        assert secret not in redact(secret) + repr(channel)
