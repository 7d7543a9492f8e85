import pytest

from agentmesh_dingtalk import DingTalk
from tests.dingtalk.driver import connector_for
from tests.dingtalk.fake import Refused
from tests.findings import findings_of
from tests.telegram.clock import FastClock

pytestmark = pytest.mark.anyio


@pytest.fixture
def report(dingtalk, tmp_path):
    async def report(**keys):
        found = await findings_of(connector_for(dingtalk, FastClock(), **keys), tmp_path)
        assert not dingtalk.connections and not dingtalk.posts
        return " ".join(f"{each.level}: {each.message} {each.cure}" for each in found if each.level != "ok")

    return report


async def test_it_checks_the_secret_the_server_and_the_scope(dingtalk, report):
    assert await report(client_secret=f" {dingtalk.secret}\n", base_url=f"{dingtalk.url}/v1.0/") == ""
    assert "error: DingTalk does not accept this client id" in await report(client_secret="a-stale-secret")
    assert "HTTP 404, not an answer of its API" in await report(base_url=f"{dingtalk.url}/elsewhere")
    assert "warning: `allow` is empty" in await report(allow=[])
    dingtalk.has_scope = False
    assert "Add qyapi_robot_sendmsg" in await report()


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/open", "forbidden", "gets no Stream"),
        ("/download", "invalidParameter.robotCode.notExsit", "has no robot"),
        ("/download", "Forbidden.AccessDenied.IpNotInWhiteList", "this machine's address"),
    ],
)
async def test_it_names_what_the_console_lacks(dingtalk, report, path, code, words):
    async def refuse(request):
        if request.path.endswith(path):
            raise Refused(400, code)

    dingtalk.before = refuse
    assert words in await report()


def test_a_wrong_key_is_refused_without_showing_a_secret():
    with pytest.raises(ValueError, match="begins with cid"):
        DingTalk(client_id="ding1", client_secret="secret", groups=[35200012345])
    with pytest.raises(ValueError, match=r"^expected one word, as the app's Credentials page shows it$"):
        DingTalk(client_id="ding1", client_secret="Client Secret: abc")
