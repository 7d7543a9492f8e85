"""``agentmesh link``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import options, output
from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.link import Plan


async def link(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="An OpenClaw or a Hermes agent.")],
    apply: Annotated[
        bool, typer.Option("--apply", help="Edit the host's file, and install the plugin and the skill.")
    ] = False,
    by_hand: Annotated[
        bool, typer.Option("--by-hand", help="Install the plugin and the skill, and print what to merge.")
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
    import attrs

    from agentmesh.link.offer import plan_for

    if apply and by_hand:
        raise UsageError("Give --apply or --by-hand, not both.")
    plan = await plan_for(config, agent, host_config=host_config, acpx=acpx)
    if apply:
        if not _install(plan):
            output.note(f"{agent} is linked already. Nothing was changed.")
    else:
        if by_hand:
            _install(attrs.evolve(plan, edits={}))
        output.verbatim(plan.snippet.rstrip("\n") + "\n")
        output.note(f"Merge this into {next(iter(plan.edits))}, and keep it private: it holds a token.")
        if not by_hand:
            _say_what_installs(plan)
    for note in plan.notes:
        output.note(note)


def _install(plan: Plan) -> bool:
    """Whether anything changed."""
    from agentmesh.link import CannotLink
    from agentmesh.link.install import CannotEdit, install

    try:
        changes = install(plan)
    except CannotEdit as error:
        cure = "With --by-hand in place of --apply, this installs the files and prints what to add."
        raise CannotLink(f"{error} Nothing was changed. {cure}") from None
    for change in changes:
        output.note(f"Wrote {change.path}", f" (backup: {change.backup.name})" if change.backup else "")
    return bool(changes)


def _say_what_installs(plan: Plan) -> None:
    from agentmesh.link.install import obstacle

    if why := obstacle(plan):
        output.note(why)
        output.note("Before you merge it, run this with --by-hand. That installs the files that go with it:")
    else:
        output.note("--apply does that, and installs the files that go with it:")
    for path in plan.files:
        output.note(f"  {path}")
