"""``agentmesh sessions``"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Annotated

import typer

from agentmesh.cli import options, output, reach
from agentmesh.errors import UsageError


def sessions(
    context: typer.Context,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> Awaitable[None] | None:
    """List current and earlier sessions, or reset some."""

    async def run() -> None:
        async with reach.stored_mesh(config) as client:
            found = await client.sessions(agent)
        if as_json:
            output.say_json(found)
        elif not found:
            output.say("There are no sessions yet.")
        else:
            output.table(
                ("AGENT", "STATE", "TURNS", "LAST TURN", "KEY"),
                (
                    (
                        session.agent,
                        (f"ended ({session.ended_by})", "dim") if session.ended_by else ("current", "green"),
                        str(session.turns),
                        output.clock(session.last_turn),
                        session.key,
                    )
                    for session in found
                ),
            )

    return None if options.has_subcommand(context) else run()


async def reset(
    agent: Annotated[str | None, typer.Argument(metavar="AGENT", help="Default: every agent.")] = None,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="One session, as `agentmesh sessions` lists it."),
    ] = None,
    peer: options.Peer = "local",
    channel: options.Channel = "api",
    account: options.Account = "default",
    group: options.Group = None,
    thread: options.Thread = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Start an origin's sessions afresh, or the one with this key."""
    async with reach.stored_mesh(config) as client:
        count = await client.reset(
            agent, key=key, peer=peer, channel=channel, account=account, group=group, thread=thread
        )
    if key is not None and not count:
        raise UsageError(f"There is no session {key[:200]!r}. `agentmesh sessions` lists the keys.")
    if as_json:
        output.say_json({"reset": count})
    else:
        output.say(f"Reset {output.counted(count, 'session')}.")
