import logging
from types import SimpleNamespace

import pytest

from agentmesh_feishu import Feishu
from tests.feishu.fake import SCOPES, Refused

pytestmark = pytest.mark.anyio


@pytest.fixture
def trouble(feishu, driver):
    async def trouble(**keys):
        findings = await driver.connector(**keys).check(SimpleNamespace(log=logging.getLogger("agentmesh")))
        assert not feishu.socket.connections and not feishu.shown
        return [f"{each.level}: {each.message} {each.cure}" for each in findings if each.level != "ok"]

    return trouble


async def test_keys_as_people_paste_them(feishu, trouble):
    pasted = {"app_id": f" {feishu.app_id}", "app_secret": f"{feishu.secret}\n"}
    assert await trouble(**pasted, base_url=f"{feishu.url}/open-apis/") == []


async def test_each_fault_is_named(feishu, trouble):
    async def only(**keys):
        (finding,) = await trouble(**keys)
        return finding

    assert "open.larksuite.com" in await only(app_secret="not0the0secret")
    assert "not an answer of its API" in await only(base_url=f"{feishu.url}/app")
    assert "hears nobody" in await only(allow=[])
    assert (await only(groups="oc_other")).startswith("error: The bot is not in group oc_other.")
    feishu.refusals["GET", "/open-apis/bot/v3/info"] = [Refused(99991403, 429), Refused(11205)]
    assert "Add the feature Bot" in await only()
    assert "this month's calls" in await only()
    feishu.refusals["POST", "/callback/ws/endpoint"] = [Refused(403, 200)]
    assert "no long connection" in await only()
    feishu.bot["activate_status"] = 0
    assert "not enabled" in await only()


async def test_each_missing_scope_is_named(feishu, trouble):
    feishu.scopes.clear()
    found = await trouble()
    levels = [next(each[0] for each in found if f"scope {scope}," in each) for scope in SCOPES]
    assert "".join(levels) == "eeewwww"
    feishu.scopes = {
        "im:message:send_as_bot",
        "im:message.p2p_msg:readonly",
        "im:message:readonly",
        "im:resource",
    }
    assert await trouble(groups=[], allow_bots=[]) == []


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"app_id": "s3cret"}, "begins with cli_"),
        ({"app_secret": "cli_a1"}, "App Secret"),
        ({"allow": ["ann@example.org"]}, "begins with ou_"),
        ({"groups": ["ou_ann"]}, "begins with oc_"),
    ],
)
def test_a_wrong_key_is_refused_with_its_cause(keys, words):
    with pytest.raises(ValueError, match=words) as caught:
        Feishu(**{"app_id": "cli_a1", "app_secret": "s3cret"} | keys)
    assert "s3cret" not in str(caught.value)
