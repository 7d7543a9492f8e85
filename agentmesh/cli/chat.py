"""``agentmesh chat``"""

from __future__ import annotations

import os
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
        name = agent and (await client.services.intake.find(agent)).name
        if not all(map(os.isatty, (0, 1, 2))) or os.environ.get("TERM") == "dumb":
            return await Conversation(client, Keyboard(sys.stdin.fileno()), name, peer, save_to).run()
        from agentmesh.cli.editor import Editor

        editor = Editor()
        async with editor.running():
            return await Conversation(client, editor, name, peer, save_to).run()
