"""``agentmesh tail``"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import chains, options, output, reach

if TYPE_CHECKING:
    from agentmesh.events import Event

_KIND_STYLES = {"reply": "green", "notice": "yellow"}
_TURNS_REMEMBERED = 10_000


async def tail(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only what it sends and gets.")] = None,
    chain: Annotated[str | None, typer.Option(metavar="ID", help=chains.HELP)] = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Only this session.")] = None,
    since: options.Since = None,
    follow: Annotated[bool, typer.Option(help="Wait for more, or end with what is stored.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print every event as a line of JSON.")] = False,
    config: options.ConfigPath = None,
) -> None:
    """Watch the messages flow, a line each."""
    from agentmesh.cli.interrupts import interruptible

    async with reach.stored_mesh(config) as client:
        name = agent and (await client.services.intake.find(agent)).name
        wanted = _filter(name, session)
        chain = chain and await chains.resolve(client, chain)
        async with client.events(chain=chain, since=since, follow=follow) as events:
            with interruptible():
                if follow:
                    output.note(("Watching. Ctrl-C ends it.", "dim"))
                async for event in events:
                    if wanted(event):
                        _show(event, as_json=as_json)
                    if output.is_closed():
                        break


def _filter(agent: str | None, session: str | None) -> Callable[[Event], bool]:
    """Replies and notices bear no session, so they are known by the turn that sent them."""
    session = session and re.sub(r":new:\d+$", "", session)
    turns: dict[str, None] = {}

    def wanted(event: Event) -> bool:
        its_own = (not agent or event.recipient == agent) and (not session or event.session == session)
        if its_own and event.id:
            turns[event.id] = None
            if len(turns) > _TURNS_REMEMBERED:
                del turns[next(iter(turns))]
        return its_own or event.parent in turns or (not session and event.sender == agent)

    return wanted


def _show(event: Event, *, as_json: bool) -> None:
    if as_json:
        output.say_json(event)
    elif parts := _parts(event):
        output.say(
            (f"{output.clock(event.time)} {output.one_line(event.chain[:8]) or '-':8} ", "dim"), *parts
        )


def _parts(event: Event) -> list[output.Part]:
    reason = f" ({event.reason})" if event.reason else ""
    text = f": {output.one_line(event.text, 500)}" if event.text else ""
    if event.type == "chain_ended":
        turns = output.counted(event.count or 0, "turn")
        return [(f"chain {event.status}{reason} after {turns}, {output.span(event.duration or 0)}", "dim")]
    if event.type == "connector":
        return [(f"{event.recipient} is {event.status}", "red" if event.status == "down" else "green"), text]
    if event.type not in ("message", "dropped"):
        return []
    recipient = output.one_line(event.recipient or event.peer, 80) or "asker"
    route = f"{output.one_line(event.sender, 80)} → {recipient}"
    hops = (
        ""
        if event.hops_left is None or not event.recipient
        else f", {output.counted(event.hops_left, 'hop')} left"
    )
    if event.type == "dropped":
        return [
            (route.strip(), "bold"),
            f" {event.kind}{hops}".rstrip(),
            (f" dropped{reason}", "bold red"),
            text,
        ]
    return [(route, "bold"), (f" {event.kind}{reason}", _KIND_STYLES.get(event.kind, "cyan")), hops, text]
