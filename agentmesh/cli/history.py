"""``agentmesh history``"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh import values
from agentmesh.cli import chains, options, output, reach
from agentmesh.errors import UnknownAgent, UsageError

if TYPE_CHECKING:
    from agentmesh.client.door import DoorClient
    from agentmesh.control.history import History
    from agentmesh.control.history.values import Page, Row, Transcript

_ROWS = 50
_STYLES = {"completed": "green", "failed": "red", "stopped": "red", "silent": "dim"}
_MARKDOWN, _JSON_LINES = (".md", ".markdown"), (".jsonl", ".ndjson")
_STATUS_HELP = "running, queued, waiting, or open for all three; completed, silent, stopped or failed."
_EXPORT_HELP = "Write the chains whole: to NAME.md or NAME.jsonl, or with - to standard output."


async def history(
    text: Annotated[
        list[str] | None, typer.Argument(metavar="TEXT", help="Words that were all said in the chain.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="An agent that took part.")] = None,
    peer: Annotated[str | None, typer.Option(metavar="ID", help="Who asked: the id or the name.")] = None,
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help=_STATUS_HELP)] = None,
    since: options.Since = None,
    chain: Annotated[
        str | None, typer.Option(metavar="ID", help=f"Show just this one, whole. {chains.HELP}")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help=f"At most so many. Default: {_ROWS}; all for --export."),
    ] = None,
    cursor: Annotated[
        str | None, typer.Option("--cursor", metavar="CURSOR", help="Go on from where a list ended.")
    ] = None,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help=_EXPORT_HELP)] = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Find chains, newest first, and export them."""
    reach.require_person("read the history")
    if chain is not None and any([text, agent, peer, status, since, limit, cursor]):
        raise UsageError("--chain names one chain, so it takes no words and no filters.")
    if chain is not None and export is None:
        export = Path("-")
    export = export and values.user_path(export)
    render = _renderer(export, as_json) if export else None
    async with reach.stored_mesh(config) as client:
        find = partial(
            client.history.find, " ".join(text or ()), agent=agent, peer=peer, status=status, since=since
        )
        if export is None or render is None:
            if not await _list(_pages(find, limit or _ROWS, cursor), since, as_json) and agent:
                _hint_at_name(client, agent)
        elif chain is not None:
            await _export(_just(client.history, await chains.resolve(client, chain)), export, render, as_json)
        else:
            await _export(
                _whole(client.history, _pages(find, limit or math.inf, cursor)), export, render, as_json
            )


async def _pages(
    find: Callable[..., Awaitable[Page]], wanted: float, cursor: str | None
) -> AsyncIterator[Page]:
    from agentmesh.control.history.history import MOST_ROWS

    while wanted > 0:
        page = await find(limit=int(min(wanted, MOST_ROWS)), cursor=cursor)
        yield page
        wanted, cursor = wanted - len(page.rows), page.cursor
        if cursor is None:
            return


async def _list(pages: AsyncIterator[Page], since: float | None, as_json: bool) -> int:
    found = [page async for page in pages]
    rows, last = sorted((row for page in found for row in page.rows), key=lambda row: -row.time), found[-1]
    if as_json:
        output.say_json(rows)
    elif rows:
        output.table(("CHAIN", "TIME", "STATUS", "AGENT", "PEER", "TEXT"), map(_cells, rows))
    else:
        output.say(f"No chain was found {f'since {output.clock(since)}' if since else 'within `retention`'}.")
    if last.withheld:
        output.note((last.withheld, "dim"))
    if last.cursor:
        output.note((f"For older ones, raise --limit, or add --cursor {last.cursor}", "dim"))
    return len(rows)


def _hint_at_name(client: DoorClient, agent: str) -> None:
    """No error, since an agent that has left the mesh may be asked for."""
    try:
        client.directory.find(agent)
    except UnknownAgent as error:
        output.note((str(error), "dim"))


def _cells(row: Row) -> list[output.Part]:
    match = f" → {output.one_line(row.match, 80)}" if row.match else ""
    return [
        row.chain[:8],
        output.clock(row.time),
        (row.status, _STYLES.get(row.status, "yellow")),
        row.agent,
        output.one_line(f"{row.peer} ({row.name})" if row.name else row.peer, 40),
        output.one_line(row.text, 40 if match else 80) + match,
    ]


def _renderer(path: Path, as_json: bool) -> Callable[[Transcript], str]:
    from agentmesh.control.history.export import markdown

    suffix = path.suffix.lower()
    if suffix in _JSON_LINES or (as_json and suffix not in _MARKDOWN):
        return lambda chain: output.as_json(chain) + "\n"
    if suffix in _MARKDOWN or str(path) == "-":
        return markdown
    raise UsageError(f"--export: the name {path.name!r} says no format. End it in .md or .jsonl.")


async def _just(history: History, chain: str) -> AsyncIterator[Transcript]:
    yield await history.get(chain)


async def _whole(history: History, pages: AsyncIterator[Page]) -> AsyncIterator[Transcript]:
    from agentmesh.control.history import NoSuchChain

    async for page in pages:
        for row in page.rows:
            # It may have expired since it was listed.
            with suppress(NoSuchChain):
                yield await history.get(row.chain)


async def _export(
    found: AsyncIterator[Transcript], path: Path, render: Callable[[Transcript], str], as_json: bool
) -> None:
    count, withheld = 0, ""
    with _writing(path) as write:
        async for chain in found:
            write(render(chain))
            count, withheld = count + 1, chain.withheld
            if output.is_closed():
                break
    if withheld:
        output.note((withheld, "dim"))
    if str(path) == "-":
        return
    if as_json:
        output.say_json({"exported": count, "file": str(path)})
    else:
        output.say(f"Wrote {output.counted(count, 'chain')} to {path}.")


@contextmanager
def _writing(path: Path) -> Iterator[Callable[[str], object]]:
    from agentmesh.config.private_file import writing_private

    if str(path) == "-":
        yield output.verbatim
        return
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"--export: {path} is no plain file. For standard output, give -.")
        with writing_private(path.resolve()) as file:
            yield lambda text: file.write(text.encode())
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from None
