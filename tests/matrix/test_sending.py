import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from agentmesh.connector import Attachment, Reply
from tests.matrix.relay import HangUp
from tests.matrix.scene import PATIENCE, watch
from tests.real.synapse import MAX_UPLOAD, Timeline
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(900)]


def answering(reply):
    async def agent(turn):
        return reply

    return agent


async def test_a_post_whose_answer_is_lost_is_seen_once(scene, world):
    chat, lost = scene.timeline(world.direct["ann"]), []

    def lose_the_first(method, path, response):
        if "/send/" in path and not lost:
            lost.append(path)
            raise HangUp

    scene.relay.after.append(lose_the_first)
    async with scene.running():
        world.ann.say(chat.room, "once")
        assert await scene.settled(chat) == ["heard once"]
    assert lost


async def test_long_text_arrives_whole_within_synapses_size_and_rate(scene, world, synapse, caplog):
    lines = [f"**{number}** " + '你好 <&&&&&&&&"> ' * 20 for number in range(150)]
    scene.alpha, chat = answering("\n".join(lines)), scene.timeline(world.direct["ann"])
    admin, limit = (
        synapse.user("admin", admin=True),
        f"/_synapse/admin/v1/users/{world.bot.id}/override_ratelimit",
    )
    admin.call("POST", limit, {"messages_per_second": 1, "burst_count": 1})
    try:
        async with scene.running():
            world.ann.say(chat.room, "tell")
            await until(lambda: "Matrix asks for a pause" in caplog.text, PATIENCE)
            admin.call("DELETE", limit)
            texts = await scene.settled(chat)
    finally:
        admin.call("DELETE", limit)
    assert len(texts) > 3 and " ".join(texts).split() == " ".join(lines).replace("*", "").split()


async def test_a_draft_becomes_the_reply_and_no_version_pings(scene, world):
    chat, loud = scene.timeline(world.direct["ann"]), f"@room {world.ann.name}"

    async def alpha(turn):
        for count, text in enumerate([f"{loud} one", f"{loud} one two"], 1):
            await turn.progress(text)
            await watch(chat, lambda count=count: len(chat.events) == count)
        done.set()
        return f"{loud} one two **three**"

    scene.alpha, done = alpha, anyio.Event()
    async with scene.running(stream=True):
        world.ann.say(chat.room, "count")
        await until(done.is_set, PATIENCE)
        await scene.settled(chat)
    draft, *edits, _ = chat.events
    assert draft["content"]["body"] == f"{loud} one"
    assert [edit["content"]["m.new_content"]["body"] for edit in edits] == [
        f"{loud} one two",
        f"{loud} one two three",
    ]
    assert {edit["content"]["m.relates_to"]["event_id"] for edit in edits} == {draft["event_id"]}
    assert not any(world.ann.was_pinged_by(event["event_id"]) for event in chat.events)
    assert world.ann.was_pinged_by(world.bot.send(chat.room, {"msgtype": "m.text", "body": loud}))


async def test_a_reply_survives_the_lost_answer_to_its_drafts_last_edit(scene, world):
    chat, lost = scene.timeline(world.direct["ann"]), []

    def lose_the_edit(method, path, response):
        if b"m.replace" in response.request.content and not lost:
            lost.append(path)
            raise HangUp

    async def alpha(turn):
        await turn.progress("a beginning")
        await watch(chat, lambda: chat.events)
        return "the whole"

    scene.alpha = alpha
    scene.relay.after.append(lose_the_edit)
    async with scene.running(stream=True):
        world.ann.say(chat.room, "write")
        await until(lambda: lost, PATIENCE)
        assert "the whole" in await scene.settled(chat)
        await until(lambda: not world.ann.event(chat.room, chat.events[0]["event_id"])["content"], PATIENCE)


@pytest.fixture
def pictures():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.headers)
            self.send_response(200)
            self.send_header("content-type", "image/png" if self.path == "/bea.png" else "text/html")
            self.end_headers()
            self.wfile.write(b"a face")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["bea.png", "bea.html"])
async def test_an_agent_has_its_name_and_any_picture_on_each_message(scene, world, pictures, caplog, name):
    chat = scene.timeline(world.group)
    async with scene.running(of_beta={"display_name": "Bea", "avatar": f"{pictures.url}/{name}"}):
        for text in ("@beta one", "@beta two"):
            world.ann.say(chat.room, text)
        await watch(chat, lambda: len(chat.events) == 2)
        await scene.settled(chat)
    one, two, alphas = (event["content"].get("com.beeper.per_message_profile") for event in chat.events)
    assert one == two and alphas is None and (one["id"], one["displayname"]) == ("beta", "Bea")
    assert [headers["authorization"] for headers in pictures.requests] == [None]
    if name == "bea.png":
        assert world.ann.download({"url": one["avatar_url"]}) == b"a face"
    else:
        assert "avatar_url" not in one and caplog.text.count("`avatar`. Its URL gives no picture") == 1


async def test_typing_is_shown_for_as_long_as_the_turn(scene, world):
    room, go_on = world.direct["ann"], anyio.Event()

    async def alpha(turn):
        await go_on.wait()

    def typing():
        news = world.ann.sync(rooms=[room])["rooms"]["join"][room]["ephemeral"]["events"]
        return [
            user for event in news if event["type"] == "m.typing" for user in event["content"]["user_ids"]
        ]

    scene.alpha = alpha
    async with scene.running():
        world.ann.say(room, "think")
        await until(
            lambda: (
                any("/typing/" in target for target in scene.relay.targets) and typing() == [world.bot.id]
            ),
            PATIENCE,
        )
        go_on.set()
        # Sooner than it would lapse by itself.
        await until(lambda: typing() == [], 12)


async def test_a_file_that_is_too_large_is_named_and_the_next_still_goes(scene, world):
    files = [Attachment("big.bin", b"x" * (MAX_UPLOAD + 1)), Attachment("cat.png", b"a cat")]
    scene.beta, chat = answering(Reply("", files)), scene.timeline(world.direct["ann"])
    async with scene.running():
        world.ann.say(chat.room, "@beta send")
        await watch(chat, lambda: chat.texts)
        assert await scene.settled(chat) == [
            "[beta]\nCould not send big.bin. The homeserver takes at most 1 MB.",
            "[beta]",
        ]
    image = chat.events[1]["content"]
    assert (image["msgtype"], image["filename"], world.ann.download(image)) == (
        "m.image",
        "cat.png",
        b"a cat",
    )


async def test_an_answer_is_not_posted_where_a_third_person_has_come(scene, world, synapse):
    eve, go_on = synapse.user("eve"), anyio.Event()
    room = eve.room(world.bot)
    chat = Timeline(eve, room, world.bot)

    async def alpha(turn):
        await go_on.wait()
        return "for Eve alone"

    scene.alpha = alpha
    async with scene.running(allow=[eve.id]):
        eve.say(room, "a private matter")
        await until(lambda: scene.turns, PATIENCE)
        eve.call("POST", f"rooms/{room}/invite", {"user_id": world.bob.id})
        go_on.set()
        (new,) = await until(lambda: eve.sync().get("rooms", {}).get("invite"), PATIENCE)
        eve.call("POST", f"rooms/{new}/join", {})
        await until(
            lambda: "for Eve alone" in str(eve.call("GET", f"rooms/{new}/messages", dir="b")), PATIENCE
        )
    assert chat.poll() == [] and eve.members(new) == {eve.id, world.bot.id}


async def test_a_post_reaches_a_person_a_group_and_a_thread(scene, world):
    direct, group = scene.timeline(world.direct["ann"]), scene.timeline(world.group)
    root = world.bob.say(world.group, "a topic")
    async with scene.running() as mesh:
        await scene.settled(direct)
        for chat in (world.ann.id, world.group, f"{world.group}:{root}"):
            await mesh.post("alpha", f"matrix:{chat}", "news")
        await watch(direct, lambda: direct.texts[-1].endswith("news"))
        await watch(group, lambda: len(group.events) == 2)
    assert {event["content"].get("m.relates_to", {}).get("event_id") for event in group.events} == {
        None,
        root,
    }
