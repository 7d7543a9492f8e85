import io
import logging
import zipfile

import httpx
import pytest

from agentmesh.connector import Attachment, Origin, Reply, Unavailable
from agentmesh.kit.delivery import Unanswered
from agentmesh_dingtalk.api import Api, Refusal, upload_url
from tests.dingtalk.fake import ANN, GROUP, Refused
from tests.kit.bots.clock import SteppingClock

pytestmark = pytest.mark.anyio

HELLO = "sampleText", {"content": "hello"}
DIRECT, IN_GROUP = Origin(peer=ANN), Origin(peer=ANN, group=GROUP)


@pytest.fixture
def clock():
    return SteppingClock()


@pytest.fixture
async def api(dingtalk, clock):
    async with httpx.AsyncClient(base_url=dingtalk.url, trust_env=False, verify=False, timeout=60) as client:
        yield Api(client, dingtalk.client_id, dingtalk.secret, clock, logging.getLogger("robot"))


def refusing(path, *refusals):
    waiting = [*refusals]

    async def refuse(request):
        if request.path.endswith(path) and waiting:
            raise Refused(*waiting.pop(0))

    return refuse


async def test_each_kind_of_rate_limit_is_waited_out(api, dingtalk, clock):
    limits = (403, "Forbidden.AccessDenied.QpsLimitForApi"), (400, "send.too.fast"), (429, "Throttling")
    dingtalk.before, began = refusing("/send", *limits), clock.now()
    await api.post(IN_GROUP, HELLO)
    assert len(dingtalk.posts) == 1 and clock.now() - began == pytest.approx(15)


async def test_a_group_gets_twenty_posts_a_minute(api, clock):
    began = clock.now()
    for _ in range(20):
        await api.post(IN_GROUP, HELLO)
    assert clock.now() - began < 2
    await api.post(IN_GROUP, HELLO)
    assert clock.now() - began >= 60


async def test_one_token_serves_until_either_api_refuses_it(api, dingtalk):
    for call in (lambda: api.post(DIRECT, HELLO), lambda: api.upload(DIRECT, Attachment("a.pdf", b"a"))):
        dingtalk.tokens.clear()
        await call()
        await call()
        assert len(dingtalk.tokens) == 1
    dingtalk.tokens.clear()
    await api.post(DIRECT, HELLO)
    assert (len(dingtalk.posts), len(dingtalk.uploads)) == (3, 2)


@pytest.mark.parametrize(
    ("refusal", "error", "words"),
    [
        ((403, "Forbidden.AccessDenied.AccessTokenPermissionDenied"), Refusal, "Add qyapi_robot_sendmsg"),
        ((400, "group.disbanded"), Refusal, "group.disbanded"),
        ((403, "Forbidden.AccessDenied.ApiCountLimitForOrg"), Unavailable, "no calls"),
        ((500, "system.error"), Unavailable, "HTTP 500"),
        ((400, "unknown.send.result"), Unanswered, "can't tell"),
    ],
)
async def test_an_error_says_whether_to_try_again(api, dingtalk, refusal, error, words):
    dingtalk.before = refusing("/send", refusal)
    with pytest.raises(error, match=words) as raised:
        await api.post(IN_GROUP, HELLO)
    assert type(raised.value) is error


async def test_an_unknown_user_is_a_refusal_though_the_status_is_200(api):
    with pytest.raises(Refusal, match="no user nobody"):
        await api.post(Origin(peer="nobody"), HELLO)


@pytest.mark.parametrize(
    ("base", "host"),
    [
        ("https://api.dingtalk.com", "https://oapi.dingtalk.com"),
        ("https://api.dingtalk.com.example.org", "https://api.dingtalk.com.example.org"),
        ("http://127.0.0.1:81/ding/", "http://127.0.0.1:81/ding"),
    ],
)
def test_the_token_goes_to_dingtalks_upload_host_only_from_its_own(base, host):
    assert upload_url(httpx.URL(base)) == f"{host}/media/upload"


async def test_over_tls_nothing_is_fetched_or_opened_without_it(clock):
    asked = []

    def answer(request):
        asked.append(str(request.url))
        places = {"downloadUrl": "http://storage.invalid/a?b=%2B", "endpoint": "ws://stream.invalid"}
        return httpx.Response(200, json=places | {"ticket": "t", "accessToken": "a", "expireIn": 7200})

    async with httpx.AsyncClient(
        base_url="https://api.invalid", transport=httpx.MockTransport(answer)
    ) as client:
        api = Api(client, "id", "secret", clock, logging.getLogger("robot"))
        await api.download("code")
        assert asked[-1] == "https://storage.invalid/a?b=%2B"
        with pytest.raises(Unavailable, match="no TLS"):
            await api.stream_url()


@pytest.mark.slow
async def test_a_post_that_may_have_arrived_is_sent_once_more_and_no_more(running, dingtalk):
    dingtalk.after = refusing("/batchSend", *[(400, "unknown.send.result")] * 2)
    async with running() as scene:
        await scene.say("this")
        assert await scene.rest() == ["heard this"] * 2


@pytest.mark.slow
async def test_a_file_goes_as_a_picture_or_zipped_or_is_excused(running, dingtalk, driver):
    files = [
        Attachment("chart.png", b"png"),
        Attachment("huge.pdf", bytes(21 * 2**20)),
        Attachment("笔记.md", b"# notes"),
    ]

    async def beta(turn):
        return Reply("", files)

    async with running() as scene:
        scene.beta = beta
        await scene.say("@beta the files")
        author, picture, excuse, notes = [await driver.read_posted("ann") for _ in range(4)]
    assert author.text == "[beta]" and picture.files == [Attachment("picture", b"png")]
    assert excuse.text.endswith("huge.pdf. It has 21.0 MB, and DingTalk takes at most 20 MB.")
    (archive,) = notes.files
    assert archive.name == "笔记.md.zip"
    assert zipfile.ZipFile(io.BytesIO(archive.data)).read("笔记.md") == b"# notes"
