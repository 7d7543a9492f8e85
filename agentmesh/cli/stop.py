"""``agentmesh stop``"""

from __future__ import annotations

from typing import Annotated

import typer

from agentmesh.cli import chains, options, output, reach
from agentmesh.errors import UsageError


async def stop(
    chain: Annotated[str | None, typer.Argument(metavar="CHAIN", help=chains.HELP)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every open chain.")] = False,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """End a chain, or all of them. The mesh goes on running."""
    if everything == (chain is not None):
        raise UsageError("Give either a chain or --all. `agentmesh status` shows the running ones.")
    async with reach.stored_mesh(config) as client:
        chain = None if chain is None else await chains.resolve(client, chain)
        stopped = await client.stop(chain, everything=everything)
    if as_json:
        output.say_json({"stopped": stopped, "chain": chain})
    elif chain:
        output.say(f"Stopped {chain}." if stopped else f"{chain} had already ended.")
    else:
        output.say(f"Stopped {output.counted(stopped, 'chain')}.")
