import logging
from types import SimpleNamespace

import pytest

from agentmesh_slack import Slack
from tests.slack.driver import connector_for

pytestmark = pytest.mark.anyio


@pytest.fixture
def doctor(slack, clock):
    async def doctor(**keys):
        findings = await connector_for(slack, clock, **keys).check(SimpleNamespace(log=logging.getLogger()))
        assert not slack.connections and not slack.shown
        return [f"{each.level}: {each.message} {each.cure}" for each in findings if each.level != "ok"]

    return doctor


async def test_the_readmes_manifest_leaves_nothing_to_cure(slack, doctor):
    assert await doctor(token=f" {slack.token}\n") == []


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"token": "xoxb-revoked-long-ago"}, "(invalid_auth). Set `token`"),
        ({"app_token": "xapp-revoked-long-ago"}, "(invalid_auth). Set `app_token`"),
        ({"groups": ["C0ELSEWHERE"]}, "/invite the bot"),
        ({"allow": []}, "hears nobody"),
    ],
)
async def test_a_fault_is_one_finding_with_its_cure(doctor, keys, words):
    (finding,) = await doctor(**keys)
    assert words in finding


async def test_scopes_and_a_wrong_server(slack, doctor):
    slack.scopes -= {"chat:write", "files:read", "channels:history"}
    write, read, history = await doctor()
    assert write.startswith("error: The app lacks the scope chat:write.")
    assert read.startswith("warning: The app lacks the scope files:read, so")
    assert history.startswith("error: Channel C0TALK") and "Add the scope channels:history" in history
    assert "not an answer of its API" in (await doctor(base_url=slack.url))[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"token": "xapp-swapped"}, "begins with xoxb-"),
        ({"app_token": "xoxb-swapped"}, "begins with xapp-"),
        ({"allow": ["@ann"]}, "Copy member ID"),
        ({"groups": "#general"}, "channel's details"),
        ({"allow_bots": ["U0ROBOT"]}, "bot's id"),
    ],
)
def test_a_wrong_key_says_where_the_right_one_is(keys, words):
    with pytest.raises(ValueError, match=words) as raised:
        Slack(**{"token": "xoxb-first-token", "app_token": "xapp-second-token"} | keys)
    assert "swapped" not in str(raised.value)
