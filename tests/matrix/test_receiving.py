from urllib.parse import parse_qs, urlsplit

import pytest

from agentmesh.channels.inbox import ChannelInbox
from agentmesh.connector import COMMANDS, BusError
from tests.matrix.scene import PATIENCE, watch
from tests.real.synapse import Timeline
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(900)]


async def test_it_begins_at_the_present_and_then_catches_up_on_more_than_a_batch(scene, world):
    room = world.direct["ann"]
    world.ann.say(room, "before the first start")
    chat = scene.timeline(room)
    async with scene.running():
        world.ann.say(room, "first")
        assert await scene.settled(chat) == ["heard first"]
    missed = [f"missed {number}" for number in range(23)]
    for text in missed:
        world.ann.say(room, text)
    async with scene.running():
        await scene.settled(chat)
    assert scene.heard == ["first", *missed]
    assert any("/messages?dir=f" in target for target in scene.relay.targets)


async def test_the_mark_waits_for_what_is_not_stored_and_other_rooms_go_on(scene, world, monkeypatch):
    submit, chat = ChannelInbox.submit, scene.timeline(world.direct["ann"])

    async def failing(inbox, message):
        if message.text == "precious":
            raise BusError("NATS is away")
        return await submit(inbox, message)

    with monkeypatch.context() as patch:
        patch.setattr(ChannelInbox, "submit", failing)
        async with scene.running():
            world.ann.say(chat.room, "precious")
            for _ in range(2):
                await scene.settled(scene.timeline(world.group))
    assert scene.heard == []
    async with scene.running():
        assert await scene.settled(chat) == ["heard precious"]


async def test_a_strangers_invitation_waits_until_they_are_allowed(scene, world, synapse, caplog):
    eve = synapse.user("eve")
    async with scene.running():
        room = eve.room()
        eve.say(room, "before the invitation")
        eve.call("POST", f"rooms/{room}/invite", {"user_id": world.bot.id})
        eve.say(room, "hello")
        await until(lambda: f"Ignored user {eve.id}" in caplog.text, PATIENCE)
        await scene.settled(scene.timeline(world.group))
    assert eve.members(room) == {eve.id}
    chat = Timeline(eve, room, world.bot)
    async with scene.running(allow=[eve.id]):
        await watch(chat, lambda: chat.texts)
        assert await scene.settled(chat) == ["heard hello"]
    # Synapse would answer a second look with the first one's invitations.
    looks = [target for target in scene.relay.targets if "/sync?" in target and "since=" not in target]
    assert len({parse_qs(urlsplit(look).query)["filter"][0] for look in looks}) == len(looks) > 1


async def test_a_rooms_past_is_not_heard_if_it_comes_before_the_join(scene, world):
    chat = scene.timeline(world.direct["ann"])
    past = world.ann.event(chat.room, world.ann.say(chat.room, "long ago"))
    invitation = {"type": "m.room.member", "state_key": world.bot.id, "content": {"membership": "invite"}}
    async with scene.running():
        await scene.relay.inject(chat.room, past, past | invitation)
        assert await scene.settled(chat) == []


async def test_strangers_rooms_are_entered_only_while_a_code_is_open(scene, world, synapse, caplog):
    carl, eve = synapse.user("carl"), synapse.user("mallory")
    async with scene.running() as mesh:
        early = carl.room(invite=[world.bot])
        await until(lambda: f"Ignored user {carl.id}" in caplog.text, PATIENCE)
        code = await mesh.people.invite("matrix")
        first = eve.room(invite=[world.bot])
        await until(lambda: world.bot.id in carl.members(early) & eve.members(first), PATIENCE)
        second = eve.room(invite=[world.bot])
        await until(lambda: world.bot.id in eve.members(second) - eve.members(first), PATIENCE)
        eve.send(second, {"msgtype": "m.notice", "body": code})
        await until(lambda: f"Ignored user {eve.id}" in caplog.text, PATIENCE)
        carl.say(early, code)
        chat = Timeline(carl, early, world.bot)
        await watch(chat, lambda: chat.texts)
        (welcome,) = await scene.settled(chat)
        await until(lambda: eve.members(second) == {eve.id}, PATIENCE)
        assert [one.name for one in await mesh.people.list() if one.status == "joined"] == [carl.name]
    assert "allowed now" in welcome and world.bot.id in carl.members(early)


async def test_an_encrypted_room_is_told_once(scene, world, caplog):
    encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
    secret = {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "AwgA", "session_id": "s"}
    async with scene.running():
        room = world.ann.room(invite=[world.bot], initial_state=[encryption], is_direct=True)
        chat = scene.timeline(room)
        for _ in range(2):
            world.ann.send(room, secret, "m.room.encrypted")
        await watch(chat, lambda: chat.texts)
    async with scene.running():
        world.ann.send(room, secret, "m.room.encrypted")
        (notice,) = await scene.settled(chat)
    assert notice.startswith("This room is encrypted") and "make a new one" in notice
    assert f"Room {room!r} is encrypted" in caplog.text and scene.heard == []


async def test_notices_edits_and_unlisted_groups_are_not_heard(scene, world, caplog):
    chat = scene.timeline(world.direct["ann"])
    async with scene.running(groups=[]):
        first = world.ann.say(chat.room, "first")
        world.ann.say(chat.room, "a notice", msgtype="m.notice")
        edit = {"rel_type": "m.replace", "event_id": first}
        world.ann.say(chat.room, "* second", **{"m.relates_to": edit})
        world.ann.say(world.group, "hello", to=world.bot)
        await until(lambda: f"Ignored group {world.group}." in caplog.text, PATIENCE)
        assert await scene.settled(chat) == ["heard first"]


async def test_every_command_works_with_either_sign(scene, world):
    chat, commands = scene.timeline(world.group), COMMANDS
    async with scene.running():
        for count, name in enumerate(commands, 1):
            world.ann.say(world.group, f"!{name}", to=world.bot if count % 2 else None)
            await watch(chat, lambda count=count: len(chat.texts) == count)
    assert scene.turns == [] and len(set(chat.texts)) == len(commands)


async def test_a_reply_brings_its_file_and_a_missing_file_is_named(scene, world):
    chat = scene.timeline(world.group)
    async with scene.running():
        file = world.bob.send_file(world.group, "plan.txt", b"the plan")
        world.ann.say(world.group, "@alpha read this", reply_to=file)
        lost = {"msgtype": "m.file", "filename": "lost.txt", "url": "mxc://localhost/../../x"}
        world.ann.say(world.group, "@alpha and this", **lost)
        await watch(chat, lambda: any(text.startswith("lost.txt was left out") for text in chat.texts))
        await scene.settled(chat)
    assert [[(f.name, f.data) for f in turn.attachments] for turn in scene.turns] == [
        [("plan.txt", b"the plan")],
        [],
    ]


async def test_two_bots_in_a_room_make_one_turn_and_each_speaks_for_its_agent(scene, world, caplog):
    chat = Timeline(world.ann, world.group, world.bot, world.stranger)
    async with scene.running(beta_bot=world.stranger):
        world.ann.say(world.group, "hello", to=world.stranger)
        await watch(chat, lambda: chat.texts)
        assert await scene.settled(chat) == [f"heard {world.stranger.name}: hello"]
    assert [turn.agent for turn in scene.turns] == ["beta"] and chat.events[0]["sender"] == world.stranger.id
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


async def test_with_two_bots_the_answer_to_an_approval_is_no_request(scene, world):
    chat = Timeline(world.ann, world.group, world.bot, world.stranger)

    async def alpha(turn):
        return str(await turn.approve("Delete it?"))

    scene.alpha = alpha
    async with scene.running(beta_bot=world.stranger):
        world.ann.say(world.group, "@alpha tidy up")
        await watch(chat, lambda: chat.events)
        world.ann.say(world.group, "@alpha 1")
        await watch(chat, lambda: any(text.endswith("True") for text in chat.texts))
        # Each bot answers a command with its name only once it has read what came before.
        for bot in (world.bot, world.stranger):
            world.ann.say(world.group, f"/help@{bot.name}")
        await watch(chat, lambda: sum("!steer TEXT" in text for text in chat.texts) >= 2)
        world.ann.say(world.group, "@alpha ping last")
        await watch(chat, lambda: "pong last" in chat.texts or len(scene.turns) > 1)
    assert scene.heard == ["@alpha tidy up"]


async def test_nulls_and_a_malformed_quotation_cost_no_message(scene, world):
    chat = scene.timeline(world.group)
    async with scene.running():
        world.ann.say(chat.room, "@alpha one", formatted_body=None, format=None)
        odd = world.stranger.send(chat.room, {"msgtype": "m.file", "body": "x", "info": "x"})
        world.ann.say(chat.room, "@alpha two", reply_to=odd)
        assert await scene.settled(chat) == ["heard alpha one", "heard alpha two"]


async def test_it_reads_the_latest_of_what_followed_an_old_invitation(scene, world, monkeypatch):
    monkeypatch.setattr("agentmesh_matrix.sync._PAGE", 2)
    chat = scene.timeline(world.ann.room(invite=[world.bot]))
    for text in ("one", "two", "three"):
        world.ann.say(chat.room, text)
    async with scene.running():
        await until(lambda: world.bot.id in world.ann.members(chat.room), PATIENCE)
        assert await scene.settled(chat) == ["heard two", "heard three"]


async def test_an_outage_is_reported_and_a_place_that_the_server_has_lost_is_found_again(
    scene, world, caplog
):
    chat = scene.timeline(world.direct["ann"])
    answers = [(400, {"errcode": "M_UNKNOWN"}), None, (502, b"Bad Gateway")]
    async with scene.running():
        await scene.settled(chat)
        scene.relay.before.append(lambda _, path: path.endswith("/sync") and answers and answers.pop(0))
        # It ends the poll that is under way.
        world.ann.say(chat.room, "a notice", msgtype="m.notice")
        await until(lambda: "matrix is down: Matrix does not answer" in caplog.text, PATIENCE)
        assert await scene.settled(chat) == []
    assert "place is lost" in caplog.text
