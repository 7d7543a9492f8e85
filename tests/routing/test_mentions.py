import pytest

from agentmesh.envelope import MAX_TEXT_BYTES
from agentmesh.routing.directory import AgentCard, ChannelCard, Directory
from agentmesh.routing.mentions import handovers, passed_over

CARDS = [
    AgentCard(name="alpha"),
    AgentCard(name="beta", aliases=("桐香", "Straße", "Rene\u0301")),
    AgentCard(name="beta-2", aliases=("桐香姐", "Code Reviewer")),
    AgentCard(name="gamma"),
]
DIRECTORY = Directory(
    agents={card.name: card for card in CARDS},
    channels={"g": ChannelCard(name="g", channel="telegram", agent="gamma", username="Gamma_Bot")},
)


def handed(text, *, caller=None, settled=(), directory=DIRECTORY):
    return handovers(text, directory, sender="alpha", caller=caller, settled=settled)


@pytest.mark.parametrize(
    "text",
    [
        "@beta check this",
        "Over to you, @BETA.",
        "＠beta 看一下",
        "**@beta** go",
        "_@beta_ go",
        "(@beta)",
        "@beta--go",
        "请@beta看一下",
        "@桐香请看一下",
        "请 @桐香 存档",
        "@桐香review it",
        "桐香，请存档",
        "好了。\r\n- **桐香**, 请存档",
        "@STRASSE go",
        "@Ren\u00e9 go",
        "It's done, @beta, and it's yours",
        'The 5" disk, @beta, or the 8" one',
        "a stray ` then @beta",
        'a stray " mark\n\n@beta say "hi"',
        "```\ncode\n```\n@beta go",
        "```code``` @beta go",
        "> quoted\n@beta go",
        "见https://example.org/a，@beta 请看",
        "[link](https://example.org/a) @beta",
        "@beta go, @beta go, @桐香 go",
    ],
)
def test_a_mention_hands_over(text):
    assert handed(text) == ["beta"]


@pytest.mark.parametrize(
    "text",
    [
        "beta, a bare name is not enough",
        "我问过桐香，她同意",
        "桐香说可以",
        "@beta_x @betamax @beta-3 @beta2 @betá @nobody @",
        "ann@beta ann_@beta ann@beta.org 张三@beta.com",
        "npm i @beta/core",
        "https://example.org/@beta https://example.org/?to=@beta example.org/@beta @beta.org/about",
        "`@beta` and ``a ` @beta``",
        "```python\n@beta\ndef f(): ...\n```",
        "~~~\n```\n@beta\n~~~",
        "````\n```\n@beta\n```\n````",
        "1. ```\n   @beta\n   ```",
        "```\n@beta never closed",
        "```\n桐香，请存档\n```",
        "> @beta go",
        "> 桐香，请存档",
        'She wrote "ask @beta" there',
        'She wrote "first this,\n@beta then that"',
        "She wrote 'don't ask @beta' there",
        "“@beta” ‘it’s @beta’ 「@桐香」 『@桐香』 «@beta» „@beta“",
        r"\@beta",
        "I am @alpha",
    ],
)
def test_other_uses_of_a_name_are_plain_text(text):
    assert handed(text) == []


@pytest.mark.parametrize(
    ("text", "agents"),
    [
        ("@beta-2 go", ["beta-2"]),
        ("@桐香姐请看", ["beta-2"]),
        ("@code reviewer go", ["beta-2"]),
        ("@gamma_bot go", ["gamma"]),
        ("@gamma then @beta then @gamma", ["gamma", "beta"]),
        ("@gamma/@beta go", ["gamma", "beta"]),
        ("桐香，请存档\n然后 @gamma 检查，再给 @beta", ["beta", "gamma"]),
    ],
)
def test_the_longest_handle_wins_and_order_is_kept(text, agents):
    assert handed(text) == agents


def test_the_callers_name_is_plain_text():
    assert handed("@beta here it is; @gamma archive it", caller="beta") == ["gamma"]


@pytest.mark.parametrize(
    "text",
    [
        "@beta thanks!",
        "@beta 收到，辛苦啦♪",
        "As @beta found, it is 42",
        "@beta",
        "@beta 👍🏽🎉",
        "**@beta** Thank you so much for the quick help! :D",
        "@beta got it, great work :tada: +1",
        "@beta OK, that's perfect. Much appreciated",
        "@beta 好的，非常感谢你的帮助～(๑•̀ㅂ•́)و✧",
        "@桐香 謝謝，做得很好！",
        "桐香，谢谢！",
        "@beta thanks!\nAnn, it is 42.",
        "@beta and @gamma, thanks both",
    ],
)
def test_an_acknowledgement_wakes_nobody(text):
    assert handed(text, settled={"beta", "gamma"}) == []


@pytest.mark.parametrize(
    "text",
    [
        "@beta thanks! Now add tests.",
        "@beta thanks for that but redo it",
        "@beta again",
        "@beta yes",
        "@beta 42",
        "@beta no good",
        "@beta `make test`",
        "@beta 收到，请再检查一遍",
        "@beta 不好",
        "桐香，改",
        "Not yet.\n2. @beta try again",
        "@beta thanks!\n@beta one more thing: sort it",
    ],
)
def test_a_line_that_opens_with_the_agent_and_says_more_is_a_new_task(text):
    assert handed(text, settled={"beta"}) == ["beta"]


def test_thanking_one_agent_and_asking_another_wakes_only_the_other():
    assert handed("@beta thanks! Now @gamma, archive it", settled={"beta"}) == ["gamma"]


def test_a_line_may_open_with_several_agents():
    assert handed("@gamma and @beta: redo it", settled={"beta", "gamma"}) == ["gamma", "beta"]


def test_each_of_many_agents_is_told_from_the_others():
    crowd = Directory(agents={f"w{n}": AgentCard(name=f"w{n}") for n in range(500)})
    text = " ".join(f"@w{n}" for n in reversed(range(600)))
    assert handed(text, directory=crowd) == [f"w{n}" for n in reversed(range(500))]


def test_an_empty_directory_has_no_mentions():
    assert handed("@ @beta", directory=Directory()) == []


@pytest.mark.parametrize("dash", ["-", "\\-", *"\u2010\u2011\u2012\u2013\u2014\u2212\ufe63\uff0d"])
def test_a_look_alike_hyphen_does_not_change_a_name(dash):
    assert handed(f"@beta{dash}2 test it") == ["beta-2"]


def test_an_escape_does_not_change_a_name_and_a_dash_may_end_one():
    assert handed(r"@gamma\_bot count the rows") == ["gamma"]
    assert handed(r"@beta\_x and @beta" "\u2011x") == []
    assert handed("@beta\u2013go on, @gamma\u2014you too") == ["beta", "gamma"]


def test_mentions_that_hand_nothing_over_are_named():
    text = "I, @alpha, heard from @桐香 and `@beta-2`.\n> @gamma said so\nThanks @beta"
    assert passed_over(text, DIRECTORY, sender="alpha", caller=None, handed=()) == ["beta", "gamma"]
    assert passed_over(text, DIRECTORY, sender="alpha", caller="beta", handed=("gamma",)) == []


def test_a_request_is_found_anywhere_in_a_long_reply():
    filler = "A line of the report.\n" * 20_000
    text = f"@beta-2 go\n{filler}@beta go\n{filler}```\n{filler}@gamma go\n{filler}```\n{filler}"
    assert handed(text) == ["beta-2", "beta"]
    reports = "- @beta found a bug.\n" * 20_000
    assert handed(reports, settled={"beta"}) == []
    assert handed(f"{reports}\nCould you look again, @beta?", settled={"beta"}) == ["beta"]


@pytest.mark.parametrize(
    "unit", ["@", " @bet", "`", "` `` ", "“", " 'a", " ", "\n", "a.", "://", "\n```\n```\n"]
)
def test_hostile_text_does_not_hide_the_mention_after_it(unit):
    # A pattern that rescans would not finish this within the suite's timeout.
    assert handed("x " + unit * (MAX_TEXT_BYTES // 8 // len(unit)) + "x\n\n@gamma go") == ["gamma"]
