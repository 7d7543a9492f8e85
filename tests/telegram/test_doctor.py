import anyio
import httpx
import pytest

from agentmesh_telegram import Telegram
from tests.servers import free_port
from tests.telegram.fake import BadGateway
from tests.telegram.fake_world import ANN
from tests.telegram.scene import connector_for
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def bot(telegram):
    return telegram.bot("alpha_bot")


async def problems(telegram, bot, **keys):
    findings = await connector_for(telegram, bot, **keys).check(None)
    assert bot.token not in repr(findings)
    return [finding for finding in findings if finding.level != "ok"]


async def test_a_healthy_bot_has_no_problem_and_loses_no_update(telegram, bot):
    group = telegram.group(bot)
    group.say(ANN, "waiting")
    assert await problems(telegram, bot, groups=[group.id]) == []
    assert len(bot.queue) == 1


async def test_a_wrong_token(telegram, bot):
    (found,) = await problems(telegram, bot, token="1:not-the-token")
    assert (found.level, found.message) == ("error", "The token is wrong or revoked.")
    assert "@BotFather" in found.cure


async def test_privacy_mode_explains_why_mentions_do_not_arrive(telegram, bot):
    bot.privacy = True
    plain, managed = telegram.group(bot), telegram.group(bot, admins=[bot])
    plain.say(ANN, "@alpha_bot hello")
    assert bot.queue == []
    (found,) = await problems(telegram, bot, groups=[plain.id, managed.id])
    assert "Privacy mode" in found.message
    assert str(plain.id) in found.message
    assert "/setprivacy" in found.cure
    assert "add it again" in found.cure


async def test_a_group_that_the_bot_is_not_in(telegram, bot):
    other, moved = telegram.group(), telegram.group(bot, type="group")
    moved.migrate()
    (found,) = await problems(telegram, bot, groups=[other.id, moved.id])
    assert found.message == f"@alpha_bot is not in group {other.id}."
    telegram.refusals.clear()


async def test_a_webhook_in_the_way_is_named_and_left_alone(telegram, bot):
    bot.webhook = {"url": "https://hooks.example/secret-path"}
    (found,) = await problems(telegram, bot)
    assert found.level == "error"
    assert found.message.endswith("It points to hooks.example.")
    assert "deleteWebhook" in found.cure
    (found,) = await problems(telegram, bot, webhook_url="https://mesh.example/")
    assert "will replace it" in found.message
    assert bot.webhook == {"url": "https://hooks.example/secret-path"}


async def test_a_webhook_that_telegram_cannot_reach(telegram, bot):
    bot.webhook, bot.webhook_error = {"url": "https://mesh.example/"}, "Connection refused"
    assert await problems(telegram, bot, webhook_url="https://mesh.example/") == []
    telegram.direct(ANN, bot).say(ANN, "stuck")
    (found,) = await problems(telegram, bot, webhook_url="https://mesh.example/")
    assert "Connection refused" in found.message


async def test_an_empty_allow(telegram, bot):
    (found,) = await problems(telegram, bot, allow=[])
    assert "`allow` is empty" in found.message


async def test_another_poller(telegram, bot):
    async def rival():
        async with httpx.AsyncClient(trust_env=False, timeout=None) as client:
            while True:
                await client.post(f"{telegram.url}/bot{bot.token}/getUpdates", json={"timeout": 50})

    telegram.clock.freeze()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rival)
        await until(lambda: bot.poller)
        (found,) = await problems(telegram, bot)
        tasks.cancel_scope.cancel()
    assert "Another program is polling" in found.message


async def test_a_server_that_is_away(telegram, bot):
    (found,) = await problems(telegram, bot, base_url=f"http://127.0.0.1:{free_port()}")
    assert "does not answer" in found.message
    telegram.fail("getMe", BadGateway())
    (found,) = await problems(telegram, bot)
    assert "HTTP 502" in found.message


async def test_a_proxy_carries_the_calls(telegram, bot):
    assert await problems(telegram, bot, base_url=f"http://127.0.0.1:{free_port()}", proxy=telegram.url) == []


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"token": "hunter2/../x"}, "a token from @BotFather"),
        ({"token": 12}, "a token from @BotFather"),
        ({"allow": ["@ann"]}, "a numeric user id"),
        ({"allow": [-100123]}, "a numeric user id"),
        ({"allow_bots": [1087968824]}, "all anonymous senders share"),
        ({"groups": [42]}, "which is negative"),
        ({"base_url": "127.0.0.1:1"}, "begins with https://"),
        ({"proxy": "ftp://ann:hunter2@127.0.0.1"}, "socks5://"),
        ({"webhook_listen": "nowhere"}, "an address such as"),
    ],
)
def test_a_wrong_key_says_what_was_expected_and_repeats_no_secret(keys, expected):
    with pytest.raises(ValueError, match=expected) as raised:
        Telegram(**{"token": "1:a", "base_url": "http://127.0.0.1:1"} | keys)
    assert "hunter2" not in str(raised.value)
