import pytest

from tests.dingtalk.fake import ANN, GROUP, ROBOT
from tests.kit.bots.damage import Listener, damaged

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

NOT_READ = ("robotCode", "senderId", "sessionWebhook", "sessionWebhookExpiredTime", "atUsers")


async def test_no_field_of_an_event_can_stop_the_robot(dingtalk, driver, connector, mesh, caplog):
    file = {"downloadCode": dingtalk.hold(b"a"), "fileName": "a.txt"}

    def message():
        whole = dingtalk.message(ANN, "hi", group=GROUP)
        whole["text"]["repliedMsg"] = {"msgType": "file", "senderId": ROBOT, "content": file}
        return {key: value for key, value in whole.items() if key not in NOT_READ}

    listener = Listener(mesh, connector, caplog)
    async with mesh:
        for event in damaged(message):
            await driver.push(event)
        await driver.say_in_group("ann", "after")
        await listener.hears("hi")
        await listener.hears("after")
