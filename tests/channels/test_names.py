"""Display names, and chats whose ids hold colons."""

import pytest

from agentmesh import ConfigError, Refused
from agentmesh.connector import ChannelTraits
from agentmesh.kit.parts import author, label
from agentmesh.testing import TestChannel
from tests.scripted import echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

ROOM, PICTURE = "!room:example.org", "https://example.org/a.png"


class Colons(TestChannel):
    traits = ChannelTraits(colons_in_ids=True)


async def test_a_display_name_opens_the_message_and_leads_a_reply_back(mesh):
    script(mesh, "alpha", echo)
    beta = script(mesh, "beta", "here", display_name="Bea the Checker", avatar=PICTURE)
    mesh.add("chat", chat := TestChannel(), agent="beta")
    async with mesh:
        await chat.say("hi")
        (reply,) = await chat.wait_for()
        assert (label(reply).text, reply.avatar) == ("[Bea the Checker]\n", PICTURE)
        assert (await until(lambda: chat.progress))[0].display_name == "Bea the Checker"
        await mesh.result(await chat.say("why?", group="g", replied_agent=author(label(reply).text)))
    assert len(beta) == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [("display_name", "a\nb"), ("display_name", "@everyone"), ("display_name", "[x]"), ("avatar", "a.png")],
)
def test_a_bad_name_or_picture_is_refused(mesh, key, value):
    with pytest.raises(ConfigError, match=key):
        script(mesh, "alpha", echo, **{key: value})


async def test_a_chats_id_may_hold_colons(mesh):
    script(mesh, "alpha", echo, may_post=[f"home:{ROOM}", "home:@ann:example.org"])
    mesh.add("home", chat := Colons(groups=[ROOM]))
    async with mesh:
        await chat.say("listening yet?", group=ROOM)
        for count, place in enumerate((ROOM, f"{ROOM}:$thread:1", "@ann:example.org"), 1):
            await mesh.post("alpha", f"home:{place}", "hello")
            await chat.wait_for(count=count)
        with pytest.raises(Refused, match="may not post"):
            await mesh.post("alpha", "home:@ann:example.org:8448", "hello")
    assert [(m.origin.group or m.origin.peer, m.origin.thread) for m in chat.sent] == [
        (ROOM, None),
        (ROOM, "$thread:1"),
        ("@ann:example.org", None),
    ]


async def test_a_link_joins_one_person_across_platforms_and_a_chain_posts_to_the_other(make_mesh):
    async def announce(turn):
        await turn.tools.call("post", {"to": f"home:{ROOM}", "text": "news"})
        return turn.session_key

    mesh = make_mesh(session="per-peer", identities={"ann": ["colons:@ann:example.org", "testchannel:42"]})
    script(mesh, "alpha", announce, may_post=[f"home:{ROOM}"])
    mesh.add("home", home := Colons(groups=[ROOM]), agent="alpha")
    mesh.add("work", work := TestChannel(), agent="alpha")
    async with mesh:
        chains = [await home.say("hi", peer="@ann:example.org"), await work.say("hi", peer=42)]
        assert {(await mesh.result(chain)).text for chain in chains} == {"agent:alpha:direct:ann"}
        await home.wait_for(lambda message: (message.origin.group, message.text) == (ROOM, "news"), 2)
