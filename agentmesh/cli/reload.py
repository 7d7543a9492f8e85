"""``agentmesh reload``"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agentmesh.cli import options, output, reach
from agentmesh.errors import ConfigError, MeshError, NotRunning

if TYPE_CHECKING:
    from anyio.abc import SocketStream

    from agentmesh.cli.reload_socket import Answer

_STYLES = {"added": "green", "changed": "yellow", "removed": "red"}


async def reload(
    file: options.ConfigArgument = None, as_json: options.Json = False, config: options.ConfigPath = None
) -> None:
    """Have the running `up` take mesh.toml as it now is.

    Only what changed restarts, and no turn is cut off. A file with a mistake changes nothing.
    """
    reach.require_person("reload the mesh")
    async with AsyncExitStack() as stack:
        nodes = [await stack.enter_async_context(n) for n in await _nodes_of(options.one_file(file, config))]
        # Each reads the file, and only if all of them can take it does any.
        for node in nodes:
            await _go(node)
            await _answer_of(node)
        # All at once: one can take `shutdown_grace`, and the others must not keep the old file meanwhile.
        for node in nodes:
            await _go(node)
        answers = [await _answer_of(node) for node in nodes]
    _show(answers, as_json=as_json)


async def _nodes_of(file: Path | None) -> list[SocketStream]:
    from agentmesh.cli.reload_socket import connect_to_all
    from agentmesh.config import find_config, load_config

    path = find_config(file)
    # First, since it needs none of the variables that only `up` may have.
    if nodes := await connect_to_all(path.parent / ".agentmesh", path):
        return nodes
    state_dir = load_config(path, only=()).mesh.state_dir
    if state_dir and (nodes := await connect_to_all(state_dir, path)):
        return nodes
    raise NotRunning(
        f"No `agentmesh up` of {path} is running on {state_dir}. Start one, or wait until it is ready. "
        "If one runs, name the file as it did, and put back any change of mesh.state_dir."
    )


async def _go(node: SocketStream) -> None:
    from agentmesh.cli.reload_socket import GO, GONE

    # One that has given up has still said why.
    with suppress(*GONE):
        await node.send(GO)


async def _answer_of(node: SocketStream) -> Answer:
    from agentmesh.cli.reload_socket import GONE, receive

    try:
        answer = await receive(node)
    except GONE:
        raise NotRunning("The mesh stopped during the reload. Its next start reads the file.") from None
    if answer.problems:
        raise ConfigError(*answer.problems)
    if answer.failure:
        raise MeshError(f"Not reloaded: {answer.failure}")
    return answer


def _show(answers: Sequence[Answer], *, as_json: bool) -> None:
    from agentmesh.config.changes import merged

    changes = merged(change for answer in answers for change in answer.changes)
    finishing = sum((Counter(answer.finishing) for answer in answers), Counter[str]())
    down = {name: problem for answer in answers for name, problem in answer.down.items()}
    if as_json:
        report = {kind: [change.table for change in changes if change.kind == kind] for kind in _STYLES}
        report["restarted"] = [change.table for change in changes if change.restarts]
        output.say_json(report | {"finishing": dict(finishing), "down": down})
        return
    for change in changes:
        output.say((change.kind, _STYLES[change.kind]), str(change).removeprefix(change.kind))
    if not changes:
        output.say("Nothing has changed.")
    for name, turns in finishing.items():
        output.say(f"{name} is still finishing {output.counted(turns, 'turn')} as it was before.")
    for name, problem in down.items():
        output.note(("warning: ", "yellow"), f"{name} is down, and is tried again and again: {problem}")
