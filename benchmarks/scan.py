"""CPU time that routing spends on a hostile text of the largest size: ``python -m benchmarks.scan``."""

from __future__ import annotations

import time
from collections.abc import Callable

from agentmesh.envelope import MAX_TEXT_BYTES, Origin
from agentmesh.routing.addressing import address
from agentmesh.routing.directory import AgentCard, ChannelCard, Directory
from agentmesh.routing.mentions import handovers, passed_over
from agentmesh.routing.text.silence import spoken

UNITS = (
    *(
        "@",
        "＠",
        "@b ",
        "@b\n",
        "@b,",
        "@b.",
        "@nobody ",
        "a@b.c ",
        "@b found it. ",
        "thanks @b ",
        "桐香，\n",
    ),
    *(
        "- **@b** found two bugs.\n",
        "| @b ",
        "if you want, ask @b. ",
        f"@b {'well, ' * 40}\n",
        f"@b{' ' * 600}",
    ),
    *(
        '"',
        '"a\n',
        " 'a",
        "‘a’a",
        "“",
        "> \n",
        "`",
        "` `` ",
        "\n```",
        "\n```\n```\n",
        "\n~~~",
        "\n-",
        "a ```\n",
    ),
    *("|", "\n", "\n ", "\r\n", " ", "*", "_", "\\_", "\u2011", "a", "a.", ".", "://", "ß", "e\u0301", "😀"),
    *("NO_REPLY", "NO_REPLY\n", "silent ", "a. NO_REPLY\n", "a NO_REPLY\n", "{", "[", '{"status":'),
)
#: What stands before the repeated unit: nothing, an open fence, or a closed one.
OPENINGS = ("", "```\n", "```\n```\n")
ENDING = "\n\nx\n\n@c please go on. NO_REPLY"

CHANNEL = ChannelCard(name="chat", channel="telegram", agent="a", username="a_bot")
CARDS = (AgentCard(name="a"), AgentCard(name="b", aliases=("桐香",)), AgentCard(name="c"))
DIRECTORY = Directory(agents={card.name: card for card in CARDS}, channels={"chat": CHANNEL})
ORIGIN = Origin(channel="telegram", account="chat", peer="1", group="2")


def hostile(unit: str, opening: str = "", size: int = MAX_TEXT_BYTES) -> str:
    return opening + unit * ((size - 64) // len(unit.encode())) + ENDING


def route_reply(text: str) -> None:
    handed = handovers(text, DIRECTORY, sender="a", caller=None, settled=("b",))
    passed_over(text, DIRECTORY, sender="a", caller=None, handed=handed)


def route_message(text: str) -> None:
    address(
        text, DIRECTORY, origin=ORIGIN, channel=CHANNEL, routes=(), require_mention=True, replied_agent=None
    )


SCANS: dict[str, Callable[[str], object]] = {
    "handovers and passed_over": route_reply,
    "address": route_message,
    "spoken": spoken,
}


def cpu_seconds(scan: Callable[[str], object], text: str, *, enough: float = 0) -> float:
    """The least of three runs, each on a text that no cache has seen. One below ``enough`` is the last."""
    spent = []
    for run in range(3):
        fresh = text + " " * run
        began = time.thread_time()
        scan(fresh)
        spent.append(time.thread_time() - began)
        if spent[-1] < enough:
            break
    return min(spent)


def main() -> None:
    for name, scan in SCANS.items():
        times = sorted(
            (cpu_seconds(scan, hostile(unit, opening)), opening, unit)
            for unit in UNITS
            for opening in OPENINGS
        )
        print(f"{name}: {len(times)} texts, median {times[len(times) // 2][0] * 1000:.0f} ms, slowest:")
        for seconds, opening, unit in times[:-4:-1]:
            print(f"  {seconds * 1000:.0f} ms  {opening!r} + {unit[:30]!r}...")


if __name__ == "__main__":
    main()
