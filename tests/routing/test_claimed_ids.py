"""An id that a client merely claims opens no session beyond its channel, unless the owner links it."""

import json

import attrs
import pytest
from websockets.asyncio.client import connect

from agentmesh import Mesh
from agentmesh.builtin.websocket import WebSocket
from agentmesh.connector import ChannelTraits
from agentmesh.envelope import Origin
from agentmesh.routing.directory import AgentCard, ChannelCard, Directory
from agentmesh.routing.step import session_of
from agentmesh.testing import TestChannel

pytestmark = pytest.mark.anyio


async def recall(turn):
    heard = [*(await turn.memory.get("heard") or []), turn.text]
    await turn.memory.put("heard", heard)
    return " ".join(heard)


def mesh_with(tmp_path, *names, **keys):
    mesh = Mesh(state_dir=tmp_path, **keys)
    mesh.agent("recall")(recall)
    sockets = [WebSocket(listen="127.0.0.1:0", token="channel-token") for _ in names]
    for name, socket in zip(names, sockets, strict=True):
        mesh.add(name, socket, agent="recall")
    return mesh, *sockets


async def say(socket, user, text):
    async with connect(f"{socket.url}?token=channel-token", proxy=None) as client:
        await client.send(json.dumps({"type": "message", "userId": user, "text": text}))
        return json.loads(await client.recv())["text"]


async def ask(mesh, text, **origin):
    return (await mesh.ask("recall", text, **origin)).text


async def test_a_channel_with_a_taken_name_has_sessions_of_its_own(tmp_path):
    names = ("api", "acp", "schedule", "telegram")
    mesh, *sockets = mesh_with(tmp_path, *names)
    async with mesh:
        for name, socket in zip(names, sockets, strict=True):
            assert await ask(mesh, "secret", channel=name) == "secret"
            assert await say(socket, "local", "one") == "one"
            assert await ask(mesh, "two", channel=name, account=name) == "one two"
            await say(socket, "local", "/new")
            assert await say(socket, "local", "three") == "three"
            assert await ask(mesh, "kept", channel=name) == "secret kept"


async def test_per_peer_joins_a_claimed_id_only_where_it_is_linked(tmp_path):
    identities = {"ann": ["telegram:7", "web:ann"], "me": ["telegram:1", "api:boss"]}
    mesh, web, api = mesh_with(tmp_path, "web", "api", session="per-peer", identities=identities)
    async with mesh:
        for channel, peer in [("telegram", "42"), ("api", "local"), ("api", "boss")]:
            assert await ask(mesh, "secret", channel=channel, peer=peer) == "secret"
            assert await say(web, peer, "web") == "web"
            assert await say(api, peer, "api") == "api"
        assert await ask(mesh, "joined", channel="slack", peer="42") == "secret joined"
        assert await ask(mesh, "owner", channel="web", peer="42") == "web owner"
        await ask(mesh, "hers", channel="telegram", peer="7")
        assert await say(web, "ann", "linked") == "hers linked"
        assert await say(api, "ann", "stranger") == "stranger"


@pytest.mark.parametrize(
    ("name", "space", "policy"), [("api", "~api", "per-channel-peer"), ("web", "web", "per-peer")]
)
async def test_one_line_gives_clients_the_sessions_under_shared_keys(tmp_path, name, space, policy):
    mesh, socket = mesh_with(tmp_path, name, session=policy, identities={"*": [f"{space}:*"]})
    async with mesh:
        for peer in ("Ann", "local"):
            await ask(mesh, "stored", peer=peer)
        assert await say(socket, "Ann", "again") == "stored again"
        assert await say(socket, "local", "again") == "again"


class Rooms(TestChannel):
    traits = ChannelTraits(chosen_ids=True)


async def test_a_claimed_group_is_not_its_namesake(tmp_path):
    (mesh,) = mesh_with(tmp_path)
    mesh.add("api", rooms := Rooms(), agent="recall", require_mention=False)
    async with mesh:
        await ask(mesh, "secret", group="g")
        await rooms.say("hello", peer="local", group="g")
        (reply,) = await rooms.wait_for(count=1)
    assert reply.text == "hello"
    assert reply.origin.conversation != Origin(group="g").conversation


CARDS = [
    *(ChannelCard(name=name, channel=name, chosen_ids=True) for name in ("web", "api", "slack")),
    ChannelCard(name="work", channel="slack", agent="a", groups=("g",)),
]


@pytest.mark.parametrize(
    ("name", "policy", "identities", "key"),
    [
        ("web", "per-channel-peer", {}, "web:direct:42"),
        ("web", "per-channel-peer", {"ann": ["42"]}, "web:direct:ann"),
        ("web", "per-peer", {}, "web:direct:42"),
        ("web", "per-peer", {"ann": ["42"]}, "direct:ann"),
        ("web", "per-peer", {"42": ["web:42"]}, "direct:42"),
        ("web", "main", {}, "main"),
        ("api", "per-account-channel-peer", {"ann": ["api:42"]}, "api:api:direct:ann"),
        ("api", "per-channel-peer", {"ann": ["42"]}, "~api:direct:ann"),
        ("api", "per-channel-peer", {"42": ["~api:42"]}, "api:direct:42"),
        ("slack", "per-channel-peer", {}, "~slack:direct:42"),
        ("work", "per-channel-peer", {}, "slack:direct:42"),
        ("work", "per-peer", {}, "direct:42"),
    ],
)
def test_keys(name, policy, identities, key):
    directory = Directory(channels={card.name: card for card in CARDS}, identities=identities)
    origin = directory.chat(f"{name}:42", speaker="a")
    stored_without_it = attrs.evolve(origin, id_space=None)
    card = AgentCard(name="a", session=policy)
    assert {session_of(card, one, directory) for one in (origin, stored_without_it)} == {f"agent:a:{key}"}


def test_a_platforms_bot_does_not_speak_for_a_claimed_group():
    directory = Directory(channels={card.name: card for card in CARDS})
    origin = attrs.evolve(directory.chat("slack:42", speaker="a"), group="g")
    assert directory.voice("a", origin) == "slack"
