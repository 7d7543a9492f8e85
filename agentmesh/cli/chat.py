"""``agentmesh chat``"""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from agentmesh.cli import ask, options, reach


async def chat(
    agent: Annotated[
        str | None,
        typer.Argument(metavar="AGENT", help="Gets what names nobody. Default: the last one named."),
    ] = None,
    peer: options.Peer = "local",
    save_to: ask.SaveTo = None,
    config: options.ConfigPath = None,
) -> int | None:
    """Talk with the agents.

    A mention or a trigger picks the agent. Ctrl-C stops the chain, and Ctrl-D leaves.
    """
    from agentmesh.cli.conversation import Conversation
    from agentmesh.cli.keyboard import Keyboard

    ask.check_folder(save_to)
    async with reach.running_mesh(config) as client:
        name = agent and (await reach.services_of(client).intake.find(agent)).name
        return await Conversation(client, Keyboard(sys.stdin.fileno()), name, peer, save_to).run()
