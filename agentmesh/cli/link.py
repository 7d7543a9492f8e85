"""``agentmesh link``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from agentmesh.cli import options, output


async def link(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="An OpenClaw or a Hermes agent.")],
    apply: Annotated[
        bool, typer.Option("--apply", help="Edit the host's file, and install the plugin and the skill.")
    ] = False,
    acpx: Annotated[
        bool, typer.Option("--acpx", help="Also let OpenClaw's acpx spawn the other agents.")
    ] = False,
    host_config: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The host's openclaw.json or config.yaml, if not the usual one."),
    ] = None,
    config: options.ConfigPath = None,
) -> None:
    """Let an agent's host call the mesh by itself.

    Prints what to merge into the host's configuration, which holds the agent's token.
    """
    from agentmesh.link.install import install
    from agentmesh.link.offer import plan_for

    plan = await plan_for(config, agent, host_config=host_config, acpx=acpx)
    if apply:
        changes = install(plan)
        for change in changes:
            output.note(f"Wrote {change.path}", f" (backup: {change.backup.name})" if change.backup else "")
        if not changes:
            output.note(f"{agent} is linked already. Nothing was changed.")
    else:
        output.verbatim(plan.snippet.rstrip("\n") + "\n")
        output.note(f"Merge this into {next(iter(plan.edits))}, and keep it private: it holds a token.")
        output.note("--apply does that, and installs the files that go with it:")
        for path in plan.files:
            output.note(f"  {path}")
    for note in plan.notes:
        output.note(note)
