"""``agentmesh trace``"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import chains, options, output, reach
from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.control.trace import Branch, Trace

_STYLES = {"completed": "green", "answered": "green", "failed": "red", "dropped": "red", "stopped": "red"}
# Mermaid gives a meaning to most punctuation, and reads HTML. It takes any character as #NUMBER;.
_NOT_PLAIN = re.compile(r"[^\w .,!?'()=]|_")


async def trace(
    chain: Annotated[str, typer.Argument(metavar="CHAIN", help=chains.HELP)] = "last",
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid sequence diagram.")] = False,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Show a chain as a tree, with times and why it ended."""
    from agentmesh.control.trace import trace_of

    if mermaid and as_json:
        raise UsageError("Give --mermaid or --json, not both.")
    async with reach.stored_mesh(config) as client:
        chain = await chains.resolve(client, chain)
        found = trace_of([event async for event in client.events(chain=chain, follow=False)])
        if found is None:
            # Raises unless its log has outlasted its events.
            await client.services.history.get(chain)
            raise UsageError(f"That chain's events are gone. `agentmesh history --chain {chain}` shows it.")
    if as_json:
        output.say_json(found)
    elif mermaid:
        output.verbatim("".join(f"{line}\n" for line in _diagram(found)))
    else:
        _show_tree(found)


def _show_tree(found: Trace) -> None:
    output.say("Chain ", (found.chain, "bold"), f", begun {output.clock(found.began)}")
    # Where no agent reports any, "unknown" on every line would say nothing.
    usage = found.usage
    has_usage = any(figure is not None for figure in (usage.input_tokens, usage.output_tokens, usage.cost))
    asker = _asker(found)
    for guide, branch in zip(_guides(found.branches), found.branches, strict=True):
        route = f"{output.one_line(branch.sender, 80)} → {output.one_line(branch.recipient or asker, 80)}"
        outcome = _outcome(branch)
        output.say(
            (f"{'+' + output.span(branch.time - found.began):>7} {guide}", "dim"),
            (route.strip(), "bold"),
            f" {branch.kind}".rstrip(),
            (outcome and f" [{outcome}]", _STYLES.get(branch.status, "yellow")),
            (f" ({branch.usage})" if has_usage and branch.usage else "", "dim"),
            branch.text and f": {output.one_line(branch.text, 120)}",
        )
    output.say((_ending(found), _STYLES.get(found.status, "yellow")))
    if has_usage:
        output.say(str(found.usage))


def _asker(found: Trace) -> str:
    """A peer may bear an agent's name, so the asker is told by its place in the chain."""
    return next((branch.sender for branch in found.branches if branch.kind == "request"), "") or "asker"


def _guides(branches: Sequence[Branch]) -> Iterator[str]:
    youngest = {branch.parent: branch.id for branch in branches}
    rails: list[str] = []
    for branch in branches:
        is_last = youngest[branch.parent] == branch.id
        del rails[branch.depth :]
        yield "".join(rails[1:]) + ("└ " if is_last else "├ ") if rails else ""
        rails.append("  " if is_last else "│ ")


def _outcome(branch: Branch) -> str:
    took = "" if branch.duration is None else f" in {output.span(branch.duration)}"
    attempts = f"attempt {branch.attempts}" if branch.attempts > 1 else ""
    reason = branch.reason if branch.reason != branch.status else ""
    return ", ".join(filter(None, [branch.status + took, attempts, reason]))


def _ending(found: Trace) -> str:
    turns = output.counted(found.turns, "turn")
    if found.duration is None:
        return f"still open after {turns}"
    reason = f" ({found.reason})" if found.reason else ""
    return f"{found.status}{reason} after {turns}, {output.span(found.duration)}"


def _diagram(found: Trace) -> Iterator[str]:
    branches = sorted(found.branches, key=lambda branch: branch.time)
    senders = ["" if branch.kind in ("request", "") else branch.sender for branch in branches]
    names = ["", *(name for s, b in zip(senders, branches, strict=True) for name in (s, b.recipient))]
    ids = {name: f"p{number}" for number, name in enumerate(dict.fromkeys(names))}
    yield "sequenceDiagram"
    for name, id in ids.items():
        yield f"    {'participant' if name else 'actor'} {id} as {_escaped(name or _asker(found)) or 'asker'}"
    for sender, branch in zip(senders, branches, strict=True):
        arrow = (
            "-x" if branch.status == "dropped" else "->>" if branch.kind in ("request", "task") else "-->>"
        )
        label = f"{branch.kind or 'message'}{branch.text and ', '}{branch.text}"
        yield f"    {ids[sender]}{arrow}{ids[branch.recipient]}: {_escaped(label)}"
        if branch.status not in ("", "answered"):
            yield f"    Note over {ids[branch.recipient]}: {_escaped(_outcome(branch))}"
    yield f"    Note over p0: {_escaped(_ending(found))}"


def _escaped(text: str) -> str:
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", output.one_line(text, 80))
