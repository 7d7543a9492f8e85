"""A bot on Feishu's official SDK, which test_fake.py runs in the SDK's own venv. It prints what it sees."""

import io
import json
import sys

import lark_oapi as lark
from lark_oapi.api.application.v6 import ListScopeRequest
from lark_oapi.api.im import v1 as im
from lark_oapi.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse

url, app_id, secret, post, card = sys.argv[1:]
client = lark.Client.builder().app_id(app_id).app_secret(secret).domain(url).build()
messages = client.im.v1.message


def built(kind, **fields):
    builder = getattr(im, kind).builder()
    for name, value in fields.items():
        getattr(builder, name)(value)
    return builder.build()


def call(method, kind, body=None, **fields):
    if body:
        fields["request_body"] = built(f"{kind}RequestBody", **body)
    response = method(built(f"{kind}Request", **fields))
    assert response.success(), (kind, response.code)
    return getattr(response, "data", None) or response


def on_message(data):
    message, person = data.event.message, data.event.sender.sender_id.open_id
    id, key = message.message_id, json.loads(message.content)["content"][0][0]["image_key"]
    picture = call(
        client.im.v1.message_resource.get, "GetMessageResource", message_id=id, file_key=key, type="image"
    )
    (root,) = call(messages.get, "GetMessage", message_id=message.root_id, with_sender_name=True).items
    history = call(
        messages.list, "ListMessage", container_id_type="chat", container_id=message.chat_id, page_size=9
    )

    upload = {"file_type": "stream", "file_name": "春.txt", "file": io.BytesIO(b"text")}
    file = call(client.im.v1.file.create, "CreateFile", upload)
    upload = {"image_type": "message", "image": io.BytesIO(b"\x89PNG")}
    image = call(client.im.v1.image.create, "CreateImage", upload)

    body = {"msg_type": "post", "content": post}
    reply = call(messages.reply, "ReplyMessage", body | {"uuid": "1", "reply_in_thread": True}, message_id=id)
    call(messages.update, "UpdateMessage", body, message_id=reply.message_id)
    call(messages.delete, "DeleteMessage", message_id=reply.message_id)
    body = {"receive_id": person, "msg_type": "interactive", "content": card, "uuid": "2"}
    asked = call(messages.create, "CreateMessage", body, receive_id_type="open_id")
    call(messages.patch, "PatchMessage", {"content": card}, message_id=asked.message_id)

    scopes = client.application.v6.scope.list(ListScopeRequest.builder().build()).data.scopes
    seen = {
        "mentions": [[each.key, each.id.open_id] for each in message.mentions],
        "in thread": bool(message.thread_id) and reply.thread_id == message.thread_id,
        "picture": picture.file.read().decode(),
        "root": [root.sender.sender_name, root.body.content],
        "history": [each.message_id for each in history.items],
        "uploads": [file.file_key, image.image_key],
        "scopes": [each.scope_name for each in scopes if each.grant_status == 1],
    }
    print(json.dumps(seen), flush=True)


def on_press(data):
    event = data.event
    words = f"{event.operator.open_id} {event.action.value['choice']} {event.context.open_message_id}"
    return P2CardActionTriggerResponse({"toast": {"type": "info", "content": words}})


handlers = lark.EventDispatcherHandler.builder("", "")
handlers.register_p2_im_message_receive_v1(on_message).register_p2_card_action_trigger(on_press)
lark.ws.Client(app_id, secret, lark.LogLevel.ERROR, handlers.build(), url, auto_reconnect=False).start()
