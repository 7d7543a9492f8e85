import attrs
import pytest

from agentmesh.envelope import Origin
from agentmesh.routing.addressing import Addressed, address, match_trigger, parse_command
from agentmesh.routing.directory import AgentCard, ChannelCard, Directory
from agentmesh.settings import Match, Route

CARDS = [
    AgentCard(name="claw", triggers=("claw",)),
    AgentCard(name="hermes", aliases=("桐香",), triggers=("用hermes", "hermes:")),
    AgentCard(name="poet", triggers=("用hermes来完成",)),
]
CHANNEL = ChannelCard(name="family", channel="telegram", agent="claw", username="claw_bot")
DIRECTORY = Directory(agents={card.name: card for card in CARDS}, channels={"family": CHANNEL})
DIRECT = Origin(channel="telegram", account="family", peer="42")
GROUP = attrs.evolve(DIRECT, group="-100", thread="7")


def addressed(text, origin=DIRECT, channel=CHANNEL, routes=(), require_mention=True, replied_agent=None):
    return address(
        text,
        DIRECTORY,
        origin=origin,
        channel=channel,
        routes=routes,
        require_mention=require_mention,
        replied_agent=replied_agent,
    )


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("用hermes 检查配置", ("hermes", "检查配置")),
        ("用HERMES检查配置", ("hermes", "检查配置")),
        ("用hermes：检查", ("hermes", "检查")),
        ("用hermes来完成 X", ("poet", "X")),
        ("  Hermes： a\nb", ("hermes", "a\nb")),
        ("hermes:go", ("hermes", "go")),
        ("hermes: :) hi", ("hermes", ":) hi")),
        ("claw, go", ("claw", "go")),
        ("claw", ("claw", "")),
        ("clawing back", None),
        ("用hermes2 go", None),
        ("请用hermes", None),
        ("", None),
    ],
)
def test_the_longest_trigger_is_cut(text, found):
    assert match_trigger(text, DIRECTORY) == found


def test_a_trigger_beats_a_mention_and_a_reply():
    found = addressed("hermes: ask @poet", GROUP, replied_agent="claw")
    assert found == Addressed(agents=("hermes",), text="ask @poet", explicit=True)


@pytest.mark.parametrize(
    ("text", "agents"),
    [
        ("@poet @hermes, @poet hello @claw", ("poet", "hermes")),
        ("@claw_bot ＠桐香你们好", ("claw", "hermes")),
        ("@poet和@桐香看看", ("poet", "hermes")),
        ("@bob @poet @hermes hello", ("poet", "hermes")),
        ("ask @poet @hermes", ("poet",)),
        ('say "hi @poet"', ("poet",)),
        ("run `@hermes` for me, @poet", ("poet",)),
    ],
)
def test_opening_mentions_all_count_and_otherwise_the_first(text, agents):
    assert addressed(text, GROUP, replied_agent="claw") == Addressed(agents=agents, text=text, explicit=True)


@pytest.mark.parametrize(
    "text", ["@qa\u2011lead test", "@qa\\_team test", "qa\u2011lead: test", "qa\\_team: test"]
)
def test_escapes_and_look_alike_hyphens_do_not_change_a_name(text):
    lead = AgentCard(name="qa-lead", aliases=("qa_team",), triggers=("qa-lead:", "qa_team:"))
    team = Directory(agents={"qa": AgentCard(name="qa"), "qa-lead": lead})
    found = address(
        text, team, origin=DIRECT, channel=CHANNEL, routes=(), require_mention=True, replied_agent=None
    )
    assert found.agents == ("qa-lead",)


def test_a_reply_beats_a_route_and_needs_no_mention():
    routes = [Route(match=Match(), agent="hermes")]
    assert addressed("hi", routes=routes, replied_agent="poet") == Addressed(agents=("poet",), text="hi")
    assert addressed("hi", GROUP, replied_agent="poet").agents == ("poet",)
    assert addressed("hi", GROUP, replied_agent="mesh").agents == ()


def test_the_channels_agent_hears_a_group_only_without_require_mention():
    assert addressed("mail ann@poet.org").agents == ("claw",)
    assert addressed("hi @bob", GROUP).agents == ()
    assert addressed("hi", GROUP, require_mention=False).agents == ("claw",)


def test_mentioning_a_bot_with_no_agent_lets_routes_apply():
    channel = attrs.evolve(CHANNEL, agent=None, username="Plain_Bot")
    routes = [Route(match=Match(chat=-100), agent="poet")]
    assert addressed("@plain_bot hi", GROUP, channel, routes).agents == ("poet",)
    assert addressed("@plain_bot2 hi", GROUP, channel, routes).agents == ()


def test_the_most_specific_route_wins_in_any_order():
    matches = [
        Match(peer=42),
        Match(chat=-100, thread=7),
        Match(account="family", chat=-100),
        Match(chat=-100),
        Match(account="family"),
        Match(channel="telegram"),
        Match(),
    ]
    routes = [Route(match=match, agent=f"r{rank}") for rank, match in enumerate(matches)]
    miss = Route(match=Match(peer=42, thread=8), agent="miss")
    for rank in range(len(routes)):
        for order in (routes[rank:], routes[rank:][::-1]):
            assert addressed("hi", GROUP, routes=[miss, *order], require_mention=False).agents == (
                f"r{rank}",
            )


def test_an_agent_outside_may_call_is_refused_and_nobody_stands_in():
    channel = attrs.evolve(CHANNEL, may_call=("claw",))
    assert addressed("hermes: hi", channel=channel) == Addressed(
        text="hi", refused=("hermes",), explicit=True
    )
    both = addressed("@poet @claw hi", channel=channel)
    assert (both.agents, both.refused) == (("claw",), ("poet",))


def test_replies_and_routes_do_not_get_around_may_call():
    channel = attrs.evolve(CHANNEL, may_call=("claw",))
    routes = [Route(match=Match(), agent="poet")]
    assert addressed("hi", channel=channel, routes=routes, replied_agent="hermes").agents == ("claw",)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("/stop", ("stop", "", "")),
        (" /New \n", ("new", "", "")),
        ("/start", ("start", "", "")),
        ("/help@Claw_Bot", ("help", "Claw_Bot", "")),
        ("@claw_bot @桐香 /stop", ("stop", "", "")),
        ("@桐香 /stop", ("stop", "", "hermes")),
        ("/stop@claw_bot  @poet", ("stop", "claw_bot", "@poet")),
        ("/stop all", ("stop", "", "all")),
        ("/steer use\nmetres", ("steer", "", "use\nmetres")),
        ("/continue the story", None),
        ("/reset", None),
        ("/new york is big", None),
        ("/stopped", None),
        ("please /stop", None),
        ("/stop\nor not", None),
        ("", None),
    ],
)
def test_a_command_is_the_whole_message(text, command):
    assert parse_command(text, DIRECTORY) == command
