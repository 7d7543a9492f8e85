"""``agentmesh failed``"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import options, output, reach
from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.client.client import Client

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID...", help="As `agentmesh failed` lists them.")]
All = Annotated[bool, typer.Option("--all", help="Everything that is set aside.")]


def failed(
    context: typer.Context, as_json: options.Json = False, config: options.ConfigPath = None
) -> Awaitable[None] | None:
    """List, show, retry or discard what was set aside."""
    return None if options.has_subcommand(context) else list_all(as_json, config)


async def list_all(as_json: options.Json = False, config: options.ConfigPath = None) -> None:
    """List what was set aside, the oldest first."""
    async with reach.stored_mesh(config) as client:
        found = sorted(await client.failed.list(), key=lambda message: message.time)
    if as_json:
        output.say_json(found)
    elif not found:
        output.say("Nothing is set aside.")
    else:
        output.table(
            ("ID", "TIME", "FOR", "REASON", "TEXT"),
            ((m.id, output.clock(m.time), m.recipient, m.reason, output.one_line(m.text, 60)) for m in found),
        )


async def show(
    id: Annotated[str, typer.Argument(metavar="ID", help="As `agentmesh failed` lists it.")],
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Show one message, and why it was set aside."""
    async with reach.stored_mesh(config) as client:
        message = await client.failed.get(id)
    if as_json:
        output.say_json(message)
        return
    facts = {
        "Time": output.clock(message.time),
        "Reason": f"{message.reason}: {message.detail}",
        "For": message.recipient,
        "From": message.sender,
        "Kind": message.kind,
        "Chain": message.chain,
    }
    for name, fact in facts.items():
        if fact:
            output.say((f"{name:8}", "bold"), output.one_line(fact, 2000))
    output.say("\n", message.text)


async def retry(
    ids: Ids = None, everything: All = False, as_json: options.Json = False, config: options.ConfigPath = None
) -> None:
    """Offer messages again. One for an agent begins a new chain."""
    retried = []
    async with reach.stored_mesh(config) as client:
        for id in await _chosen(client, ids, everything):
            chain = await client.failed.retry(id)
            retried.append({"id": id, "chain": chain})
            if not as_json:
                output.say(f"Offered {id} again", f", as the chain {chain}." if chain else ".")
    if as_json:
        output.say_json({"retried": retried})
    elif not retried:
        output.say("Nothing is set aside.")


async def discard(
    ids: Ids = None, everything: All = False, as_json: options.Json = False, config: options.ConfigPath = None
) -> None:
    """Delete messages for good."""
    async with reach.stored_mesh(config) as client:
        chosen = await _chosen(client, ids, everything)
        for id in chosen:
            await client.failed.discard(id)
    if as_json:
        output.say_json({"discarded": chosen})
    else:
        output.say(f"Discarded {output.counted(len(chosen), 'message')}.")


async def _chosen(client: Client, ids: list[str] | None, everything: bool) -> list[str]:
    """All are looked up first, so that one wrong id changes nothing. The oldest comes first."""
    if everything == bool(ids):
        raise UsageError("Give either ids or --all. `agentmesh failed` lists the ids.")
    found = [await client.failed.get(id) for id in set(ids)] if ids else await client.failed.list()
    return [message.id for message in sorted(found, key=lambda message: message.time)]
