"""A lead and two reviewers. They follow a few rules where real agents would ask a model."""

import re
from pathlib import PurePath

from agentmesh import AgentError, Attachment, Reply, Turn

RISKS = {
    "renews automatically": "Ask for a reminder and a way out",
    "without notice": "Ask for 30 days' notice",
    "unlimited liability": "Cap it at one year's fees",
}
VAGUE = {"soon": "Give a date", "some": "Say how many", "reasonable": "Say what that means"}


async def lead(turn: Turn) -> str:
    if turn.kind == "result":
        # This reply has no files of its own, so the reviewer's go with it.
        return f"The review is back. {turn.text}" if turn.attachments else f"There is no review: {turn.text}"
    if not turn.attachments:
        return "Attach a document, and I will have it reviewed."
    # The mention hands the work over, and the files with it.
    return "@legal please mark up the attached document."


async def legal(turn: Turn) -> Reply:
    if not all(re.search(r"^\d+\. ", text_of(file), re.MULTILINE) for file in turn.attachments):
        raise AgentError("This is no contract: it has no numbered clauses.")
    return review(turn, RISKS)


async def editor(turn: Turn) -> Reply:
    return review(turn, VAGUE)


def review(turn: Turn, advice: dict[str, str]) -> Reply:
    if not turn.attachments:
        return Reply("No document is attached.")
    phrases = re.compile(rf"\b({'|'.join(advice)})\b", re.IGNORECASE | re.ASCII)
    copies, marks = [], 0
    for file in turn.attachments:
        text, count = phrases.subn(lambda hit: f"**{hit[0]}** [{advice[hit[0].lower()]}]", text_of(file))
        copies.append(Attachment(f"{PurePath(file.name).stem}-marked.md", text.encode()))
        marks += count
    return Reply(f"Places that {turn.agent} marked: {marks}.", copies)


def text_of(file: Attachment) -> str:
    try:
        return file.data.decode()
    except UnicodeDecodeError:
        raise AgentError("I read only UTF-8 text.") from None
