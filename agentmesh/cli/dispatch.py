"""``agentmesh dispatch``"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentmesh.cli import answers, ask, exits, options, output, reach
from agentmesh.errors import BusError, NotRunning, UsageError

if TYPE_CHECKING:
    from agentmesh.client.client import Client
    from agentmesh.config.model import Config
    from agentmesh.result import Result

_TIME_FOR_ROSTER = 3.0


def dispatch(
    text: options.Text,
    target: Annotated[Path | None, typer.Option(metavar="PATH", help="What the task is about.")] = None,
    instruction: Annotated[str, typer.Option(metavar="TEXT", help="More words for the agent.")] = "",
    peer: options.Peer = "local",
    save_to: ask.SaveTo = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    max_hops: options.MaxHops = None,
    max_turns: options.MaxTurns = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> Awaitable[int]:
    """Run a task if it opens with a trigger; else exit with 1.

    With no mesh running, the agents are brought up for this one task, on temporary state.
    """
    text = options.text_of(text)
    limits = options.limits(max_hops, max_turns, max_tokens, max_cost)
    ask.check_folder(save_to)
    lines = [target and f"Target: {target.absolute()}", instruction and f"Instruction: {instruction}"]
    suffix = "".join(f"\n\n{line}" for line in lines if line)
    printer = None if as_json else answers.Printer()

    async def run() -> int:
        if shell := reach.agent_shell(config):
            from agentmesh.serve import remote

            done = await remote.dispatch(*shell, text, suffix=suffix, timeout=timeout)
        else:
            done = await _dispatch(config, text, suffix, printer, timeout, peer=peer, **limits)
        if done is None:
            output.say_json({"matched": False, "reason": "The text opens with no other agent's trigger."})
            return exits.Code.NO_TRIGGER
        agent, result = done
        fields = _task_fields(result, timeout)
        code = await ask.conclude(result, printer, timeout, save_to, matched=True, agent=agent, **fields)
        if printer and result.report:
            output.note(f"The result is in {result.report.path}")
        return code

    return run()


async def _dispatch(
    path: Path | None,
    text: str,
    suffix: str,
    printer: answers.Printer | None,
    timeout: float,
    **keywords: Any,
) -> tuple[str, Result] | None:
    from agentmesh.config import load_config

    config = load_config(path, only=())
    match = await _match(config, text)
    if match is None:
        return None
    agent, task = match[0], (match[1] + suffix).lstrip()
    if not task:
        raise UsageError(f"There is no task for {agent}: nothing follows the trigger.")

    from agentmesh.cli import receipts

    async with _some_mesh(config) as client:
        result = await ask.attend(client, agent, task, printer, timeout=timeout, **keywords)
        return agent, await receipts.with_result_file(client, config, agent, result, timeout)


async def _match(config: Config, text: str) -> tuple[str, str] | None:
    import anyio

    from agentmesh.config.references import is_shared
    from agentmesh.routing.addressing import match_trigger
    from agentmesh.routing.directory import AgentCard, Directory

    cards = {name: AgentCard(name=name, triggers=e.options.triggers) for name, e in config.agents.items()}
    if is_shared(config.nats):
        # Other nodes may bring agents that the file knows nothing of.
        from agentmesh.client.connect import connect

        with anyio.move_on_after(_TIME_FOR_ROSTER), suppress(BusError):
            async with connect(config.path) as client:
                cards |= {card.name: card for card in client.agents}
    return match_trigger(text, Directory(agents=cards))


@asynccontextmanager
async def _some_mesh(config: Config) -> AsyncIterator[Client]:
    client: Client
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(reach.running_mesh(config.path))
        except NotRunning as error:
            if reach.is_agent():
                raise NotRunning(
                    f"{error} A call with $AGENTMESH_TOKEN starts no temporary one, with new limits."
                ) from None
            client = await stack.enter_async_context(_temporary_mesh(config))
        yield client


@asynccontextmanager
async def _temporary_mesh(config: Config) -> AsyncIterator[Client]:
    """Only the agents: a channel would take people's messages, and lose them with the state."""
    import logging

    import attrs

    from agentmesh.cli.logs import Log
    from agentmesh.client.client import Client
    from agentmesh.config import load_config
    from agentmesh.mesh import run_mesh
    from agentmesh.settings import HttpSettings, NatsSettings

    # Whatever concerns the task comes as a notice.
    handler = Log(as_json=False)
    handler.install(logging.ERROR)
    handler.release_held()
    alone = attrs.evolve(
        load_config(config.path, only=list(config.agents)),
        mesh=attrs.evolve(config.mesh, state_dir=None),
        nats=NatsSettings(),
        http=HttpSettings(listen="127.0.0.1:0"),
        channels={},
        routes=(),
        schedules=(),
    )
    # An OpenClaw gateway has paired with the device key in the real state folder.
    state_dir = config.mesh.state_dir
    async with run_mesh(alone, connectors_in=state_dir if state_dir and state_dir.is_dir() else None) as node:
        yield Client(node.services)


def _task_fields(result: Result, timeout: float) -> dict[str, object]:
    """The same keys whether or not the agent has a ``results_dir``."""
    report, error = result.report, answers.problem(result, timeout)
    return {
        "summary": report.summary if report else result.text,
        "artifacts": {"report_path": report.report_path if report else None},
        "error": (report and report.error) or error,
        "result_path": report.path if report else None,
    }
