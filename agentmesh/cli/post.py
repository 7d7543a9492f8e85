"""``agentmesh post``"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Annotated

import typer

from agentmesh.cli import options, output, reach


def post(
    text: options.Text,
    agent: Annotated[str, typer.Option("--as", metavar="AGENT", help="The agent that speaks.")],
    to: Annotated[
        str, typer.Option(metavar="CHAT", help="channel:chat[:thread], from the agent's may_post.")
    ],
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> Awaitable[None]:
    """Say something in a chat, as an agent.

    Mentions hand over as usual. Prints the chain's id once the message is stored.
    """
    text = options.text_of(text)

    async def run() -> None:
        if shell := reach.agent_shell(config):
            from agentmesh.serve import remote

            chain = await remote.post(*shell, agent, to, text)
        else:
            async with reach.running_mesh(config) as client:
                chain = await client.post(agent, to, text)
        if as_json:
            output.say_json({"chain": chain})
        else:
            output.verbatim(f"{chain}\n")

    return run()
