"""Sees to it that a dispatched task leaves a result file, also when no turn of it came to an end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio
import attrs

from agentmesh.cli import answers, reach
from agentmesh.client.client import Client
from agentmesh.config.model import Config
from agentmesh.envelope import Envelope, Kind, Origin
from agentmesh.errors import MeshError
from agentmesh.hosting.result_files import TaskFiles
from agentmesh.result import Result

_TIME_TO_CANCEL = 10.0
_TIME_TO_WRITE = 2.0


async def with_result_file(
    client: Client, config: Config, agent: str, result: Result, timeout: float
) -> Result:
    folder = config.agents[agent].options.results_dir if agent in config.agents else None
    # An agent's call is one task within a chain, and its files bear an id that we are not told.
    if folder is None or reach.is_agent() or (result.report and result.status != "timeout"):
        return result
    folder = (config.base_dir / folder).absolute()
    await _let_the_node_write(client, agent, result.chain, folder / f"result-{result.chain}.json")
    request = Envelope(id="", chain=result.chain, kind=Kind.REQUEST, sender="", origin=Origin())
    files = TaskFiles(folder, request)
    try:
        files.prepare()
        report = files.conclude(result.status, result.text, answers.problem(result, timeout))
    except OSError as error:
        raise MeshError(f"The result file can't be written in {folder}: {error.strerror}.") from None
    return attrs.evolve(result, report=report)


async def _let_the_node_write(client: Client, agent: str, chain: str, path: Path) -> None:
    """A node that cancels a turn writes a file that says so. Ours knows why, so it has to come last."""
    statuses: dict[str, str] = {}

    async def all_ended() -> bool:
        async for event in client.events(chain=chain, follow=False):
            if event.recipient == agent and event.type in ("turn_started", "turn_ended"):
                statuses[event.id] = event.status
        return all(statuses.values())

    async def written() -> bool:
        try:
            return b'"status": "cancelled"' in path.read_bytes()
        except OSError:
            return False

    await _until(all_ended, _TIME_TO_CANCEL)
    if "cancelled" in statuses.values():
        await _until(written, _TIME_TO_WRITE)


async def _until(condition: Callable[[], Awaitable[bool]], patience: float) -> None:
    with anyio.move_on_after(patience):
        while not await condition():
            await anyio.sleep(0.02)
