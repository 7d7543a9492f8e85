"""A robot on DingTalk's own SDK, which reaches only the stand-in. It prints what it understood."""

import asyncio
import json
import os
import sys

URL, CLIENT_ID, SECRET = sys.argv[1:]
# The SDK reads this when it is imported.
os.environ["DINGTALK_OPENAPI_ENDPOINT"] = URL


def only_the_stand_in(event, arguments):
    if event == "socket.getaddrinfo":
        assert arguments[0] == "127.0.0.1", arguments
    if event == "socket.connect":
        assert "http://{}:{}".format(*arguments[1]) == URL, arguments


sys.addaudithook(only_the_stand_in)

import dingtalk_stream as sdk  # noqa: E402
import requests  # noqa: E402

# Its upload host is fixed.
post = requests.post
requests.post = lambda url, **more: post(url.replace("https://oapi.dingtalk.com", URL), **more)


class Client(sdk.DingTalkStreamClient):
    def get_host_ip(self):
        """The SDK's own aims a socket at a public address."""
        return "127.0.0.1"


class Handler(sdk.ChatbotHandler):
    async def process(self, callback):
        message = sdk.ChatbotMessage.from_dict(callback.data)
        understood = {
            "id": message.message_id,
            "from": [message.sender_staff_id, message.conversation_type, message.conversation_id],
            "texts": message.get_text_list(),
            # It downloads each picture, and uploads it again.
            "uploads": self.extract_image_from_incoming_message(message),
        }
        print(json.dumps(understood), flush=True)
        return sdk.AckMessage.STATUS_OK, None


client = Client(sdk.Credential(CLIENT_ID, SECRET))
client.register_callback_handler(sdk.ChatbotMessage.TOPIC, Handler())
asyncio.run(client.start())
