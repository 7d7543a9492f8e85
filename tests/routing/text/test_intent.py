"""Labelled replies, and the figures that the manual gives for them."""

from pathlib import Path

import pytest

from agentmesh.routing.directory import AgentCard, Directory
from agentmesh.routing.mentions import handovers

HERE = Path(__file__).parent
PAGE = HERE.parents[2] / "docs/topics/mentions.md"
NAMES = ("lead", "artist", "reviewer", "researcher", "qa", "qa-lead", "data", "data_bot")
TEAM = Directory(
    agents={name: AgentCard(name=name) for name in NAMES}
    | {"writer": AgentCard(name="writer", aliases=("桐香",))}
)


def woken(text, answered=()):
    return handovers(text, TEAM, sender="lead", caller=None, settled=answered)


def replies(name):
    """For each reply: its text, the agents that its writer meant to wake, and those that woke."""
    for line in (HERE / f"replies-{name}.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith(("#", "[")):
            answered, meant, text = line.split(";", 2)
            text = text.strip().replace("⏎", "\n")
            yield text, set(meant.split()), set(woken(text, answered.split()))


@pytest.mark.parametrize("name", ["tuning", "held-out"])
def test_the_manual_gives_the_figures_that_the_rules_reach(name):
    outcomes = list(replies(name))
    right = sum(len(meant & woke) for _, meant, woke in outcomes)
    woke = sum(len(woke) for _, _, woke in outcomes)
    meant = sum(len(meant) for _, meant, _ in outcomes)
    precision, recall = (f"{right / total:.1%} ({right} of {total})" for total in (woke, meant))
    assert f"| {name} | {len(outcomes)} | {precision} | {recall} |" in PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "answered", "agents"),
    [
        ("Could you take another look, @reviewer?", ["reviewer"], ["reviewer"]),
        ("- **@qa-lead** found two bugs.", ["qa-lead"], []),
        ("- **@qa-lead** found two bugs.", [], []),
        ("| @qa-lead | Done |\n| @reviewer | Please read it again |", ["qa-lead", "reviewer"], ["reviewer"]),
        ("Owls hunt at night. If you want a picture, just ask @artist.", [], []),
        ("Part 1 text\n\n@artist draw it", [], ["artist"]),
        *(
            (text, [], ["qa"])
            for text in ("@qa", "ping @qa", "over to @qa", "I'll ask @qa to check", "@qa thanks")
        ),
    ],
)
def test_the_plain_cases(text, answered, agents):
    assert woken(text, answered) == agents
