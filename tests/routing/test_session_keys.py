import json
import re
from itertools import combinations
from pathlib import Path
from typing import get_args

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentmesh.envelope import Origin
from agentmesh.routing.addressing import address
from agentmesh.routing.directory import ChannelCard, Directory
from agentmesh.routing.session_keys import session_key, wait_scope
from agentmesh.settings import Match, Route, SessionPolicy

VECTORS = json.loads(Path(__file__).with_name("openclaw-session-keys.json").read_text(encoding="utf-8"))
POLICIES = get_args(SessionPolicy)

# Where OpenClaw folds ids together or leaves them raw, we escape.
ESCAPED = {
    "account with odd characters": "agent:main:telegram:%20%4dy%20%42ot.2%21%20:direct:42",
    "account with nothing usable": "agent:main:telegram:%e6%9c%ba%e5%99%a8%e4%ba%ba:direct:42",
    "blank account": "agent:main:telegram:%20%20:direct:42",
    "reserved account name": "agent:main:telegram:__proto__:direct:42",
    "case folding": "agent:%4fps:%54ele%47ram:direct:%41li%43%45",
    "trimming": "agent:main:%20telegram%20:direct:%20%2042%20",
    "agent with odd characters": "agent:%4dy%20%41gent%2fv2:direct:42",
    "agent with nothing usable": "agent:%e5%8a%a9%e6%89%8b:direct:42",
    "empty agent": "agent:~:direct:42",
    "agent cut to 64": f"agent:{'a' * 30}~HASH:direct:42",
    "colon in peer is not escaped": "agent:main:telegram:direct:a%3ab",
    "peer that looks like a thread": "agent:main:telegram:direct:42%3athread%3a7",
    "space, dot and wildcards in peer": "agent:main:telegram:direct:%41%20b.c%2a%3e",
    "non-ASCII peer": "agent:main:telegram:direct:%c3%84%c3%96%e7%94%a8%e6%88%b7",
    "empty peer id": "agent:main:telegram:direct:~",
    "blank peer id": "agent:main:direct:%20%20",
    "empty channel": "agent:main:~:direct:42",
    "empty group id": "agent:main:telegram:group:~",
    "signal group keeps case": "agent:main:signal:group:%41b%43+%2f%3d",
    "matrix dm is folded": "agent:main:matrix:direct:@%42ob%3a%45xample.org",
    "link per-peer, other channel": "agent:main:direct:u9",
    "unlinked peer named like a link": "agent:main:direct:~~alice",
    # An origin has no kind "channel": every shared chat is a group.
    "channel": "agent:main:slack:group:%430%41%42%43",
    "matrix room keeps case": "agent:main:matrix:group:%21%52o%4fm%3a%45xample.org",
}
LACKING = {
    "no peer": "every origin has a peer",
    "custom mainKey": "there is no mainKey setting",
    "groupScope main": "a group always has a key of its own",
}
THREADS = {
    "thread": (Origin(channel="slack", group="c1", thread="1712.0001"), "slack:group:c1:thread:1712.0001"),
    "thread id folded": (
        Origin(channel="discord", group="1", thread=" AbC "),
        "discord:group:1:thread:%20%41b%43%20",
    ),
    "no thread": (Origin(thread=""), None),
    "telegram DM topic": (Origin(channel="telegram", peer="42", thread="7"), None),
}


def origin_of(given):
    peer = given["peer"]
    origin = Origin(channel=given["channel"], account=given.get("accountId", "default"))
    if peer["kind"] == "direct":
        return attrs.evolve(origin, peer=peer["id"])
    group, _, topic = peer["id"].partition(":topic:")
    return attrs.evolve(origin, group=group, thread=topic or None)


@pytest.mark.parametrize(
    "vector", [v for v in VECTORS["keys"] if v["name"] not in LACKING], ids=lambda vector: vector["name"]
)
def test_keys_are_openclaws_except_where_we_escape(vector):
    given = vector["input"]
    key = session_key(
        given["agentId"], origin_of(given), given.get("dmScope", "main"), given.get("identityLinks", {})
    )
    assert re.sub("~[0-9a-f]{32}", "~HASH", key) == ESCAPED.get(vector["name"], vector["key"])


def test_every_listed_difference_is_one():
    keys = {vector["name"]: vector["key"] for vector in VECTORS["keys"]}
    assert LACKING.keys() <= keys.keys()
    assert [name for name, ours in ESCAPED.items() if keys[name] == ours] == []


@pytest.mark.parametrize("vector", VECTORS["threads"], ids=lambda vector: vector["name"])
def test_threads_are_openclaws_except_where_we_escape(vector):
    origin, ours = THREADS[vector["name"]]
    policy = "main" if vector["input"]["baseSessionKey"].endswith(":main") else "per-channel-peer"
    assert session_key("main", origin, policy, {}) == (f"agent:main:{ours}" if ours else vector["key"])


# Routes know no guilds, roles, teams or wildcard peers.
@pytest.mark.parametrize(
    "vector",
    [v for v in VECTORS["routes"] if v["agentId"] not in ("wild", "roles", "guild", "team")],
    ids=lambda vector: vector["matchedBy"],
)
def test_routes_choose_as_openclaws_bindings_do(vector):
    given = vector["input"]
    origin = origin_of(given)
    if "parentPeer" in given:
        origin = attrs.evolve(origin, group=given["parentPeer"]["id"], thread=origin.group)
    routes = [
        Route(match=Match(channel="discord"), agent="channel"),
        Route(match=Match(channel="discord", account="work"), agent="account"),
        # OpenClaw reads a missing account as "default".
        Route(match=Match(channel="discord", account="default", chat="c1"), agent="peer"),
    ]
    channel = ChannelCard(name=origin.account, channel=origin.channel, agent="main")
    found = address(
        "hi",
        Directory(),
        origin=origin,
        channel=channel,
        routes=routes,
        require_mention=False,
        replied_agent=None,
    )
    assert found.agents == (vector["agentId"],)


def test_a_peer_cannot_pose_as_a_linked_id():
    identities = {"ann": ["telegram:42"]}
    keys = {
        session_key("a", Origin(channel=channel, peer=peer), "per-peer", identities)
        for channel, peer in [("telegram", "42"), ("web", "telegram:42"), ("web", "ann"), ("web", "~~ann")]
    }
    assert len(keys) == 4


IDS = st.sampled_from(
    [
        *("", " ", "a", "A", "%41", "~", "~new", "42", "42:thread:7", "7", "ann", "Ann", "~~ann", "unknown"),
        *("direct", "group", "thread", "topic", "new", "main", "telegram", "agent", "用户", "\ud800", "İ"),
        *("x" * 70, "x" * 71),
    ]
) | st.text(max_size=4)
FIELDS = {"channel": IDS, "account": IDS, "peer": IDS, "group": st.none() | IDS, "thread": st.none() | IDS}
IDENTITIES = {"ann": ["telegram:42", "a:7"], "Ann": ["telegram:7"], "new": ["a:a"]}


def meaning(agent, origin, policy, resets):
    """What the policy says a session stands for, with no text to run together."""
    if origin.group is not None:
        return agent, resets, origin.thread or None, "group", origin.channel, origin.group
    linked = [
        name
        for name, ids in IDENTITIES.items()
        if [origin.channel, origin.peer] in [i.split(":") for i in ids]
    ]
    person = ("linked", *linked) if linked else ("peer", origin.peer)
    if origin.channel == "agent" and policy != "main":
        policy = "per-account-channel-peer"
    scope = (person, origin.channel, origin.account)[: POLICIES.index(policy)]
    topic_chat = origin.peer if origin.channel == "telegram" and origin.thread else None
    return agent, resets, origin.thread or None, "direct", topic_chat, scope


@st.composite
def neighbours(draw):
    """Origins that each differ from the one before in one field, so that near collisions are common."""
    origins = [draw(st.builds(Origin, **FIELDS))]
    for field in draw(st.lists(st.sampled_from(sorted(FIELDS)), min_size=4, max_size=8)):
        origins.append(attrs.evolve(origins[-1], **{field: draw(FIELDS[field])}))
    return origins


@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(origins=neighbours(), agents=st.sets(IDS, min_size=1, max_size=2))
def test_keys_are_equal_exactly_when_the_policy_says_so(origins, agents):
    for policy in POLICIES:
        pairs = {
            (session_key(agent, origin, policy, IDENTITIES) + suffix, meaning(agent, origin, policy, suffix))
            for agent in agents
            for origin in origins
            for suffix in ("", ":new:7", ":new:42")
        }
        assert len({key.lower() for key, _ in pairs}) == len({meant for _, meant in pairs}) == len(pairs)
        assert all(re.fullmatch(r"[a-z0-9_.+@%~:-]{1,512}", key) for key, _ in pairs)
        for one, other in combinations(origins, 2) if policy != "main" else ():
            if session_key("a", one, policy, IDENTITIES) == session_key("a", other, policy, IDENTITIES):
                assert wait_scope(one, IDENTITIES) == wait_scope(other, IDENTITIES)


def test_ids_that_spell_the_grammar_do_not_collide():
    group = session_key("a", Origin(channel="direct", group="x"), "per-peer", {})
    assert group == "agent:a:~direct:group:x"
    reset = session_key("a", Origin(channel="direct", group="direct"), "per-account-channel-peer", {})
    assert reset == "agent:a:~direct:group:~direct"


def test_strangers_wait_apart():
    origins = [Origin(peer="1"), Origin(peer="2"), Origin(group="1"), Origin(group="1", thread="2")]
    assert len({wait_scope(origin, {}) for origin in origins}) == 4
