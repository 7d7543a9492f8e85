"""``agentmesh ask``"""

from __future__ import annotations

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentmesh.cli import answers, exits, options, output, reach
from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.client.attending import Listeners
    from agentmesh.client.client import Client
    from agentmesh.envelope import Attachment
    from agentmesh.result import Result

SaveTo = Annotated[Path | None, typer.Option(metavar="DIR", help="Save the reply's files in this folder.")]


def ask(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="A name or an alias.")],
    text: options.Text,
    peer: options.Peer = "local",
    channel: options.Channel = "api",
    account: options.Account = "default",
    group: options.Group = None,
    thread: options.Thread = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id twice is one chain, run once.")
    ] = None,
    files: Annotated[
        list[Path] | None, typer.Option("--file", "-f", metavar="PATH", help="Attach a file. Repeatable.")
    ] = None,
    save_to: SaveTo = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    max_hops: options.MaxHops = None,
    max_turns: options.MaxTurns = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print the chain's id, for `result`, `answer` and `steer`.")
    ] = False,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> Awaitable[int]:
    """Ask an agent, and print its answer.

    A timeout or Ctrl-C stops the chain.
    """
    text, attachments = options.text_of(text), [_attachment(path) for path in files or ()]
    if not text.strip() and not attachments:
        raise UsageError("There is nothing to ask: the text is blank.")
    limits = options.limits(max_hops, max_turns, max_tokens, max_cost)
    if no_wait and reach.is_agent():
        raise UsageError("--no-wait is for a person. An agent has the tool send_to_agent.")
    if no_wait and (save_to or timeout != options.DEFAULT_TIMEOUT):
        raise UsageError("With --no-wait, give --save-to and --timeout to `agentmesh result`.")
    check_folder(save_to)
    printer = None if as_json else answers.Printer()
    origin = {"peer": peer, "channel": channel, "account": account, "group": group, "thread": thread}
    keywords: dict[str, Any] = {"attachments": attachments, "id": id, **origin, **limits}

    async def send() -> int:
        async with reach.running_mesh(config) as client:
            chain = await client.send(agent, text, questions=True, **keywords)
        output.verbatim(f"{output.as_json({'chain': chain}) if as_json else chain}\n")
        return exits.Code.OK

    async def run() -> int:
        if shell := reach.agent_shell(config):
            from agentmesh.serve import remote

            result = await remote.ask(*shell, agent, text, attachments=attachments, timeout=timeout)
        else:
            async with reach.running_mesh(config) as client:
                result = await attend(client, agent, text, printer, timeout=timeout, **keywords)
        return await conclude(result, printer, timeout, save_to)

    return send() if no_wait else run()


async def attend(
    client: Client, agent: str, text: str, printer: answers.Printer | None, **keywords: Any
) -> Result:
    """Asks, and stays with the chain: shows what it says, and puts its questions to the terminal."""
    with listeners(printer) as to:
        return await client.ask(
            agent,
            text,
            stop_if_abandoned=True,
            on_message=to.on_message,
            on_approval=to.on_approval,
            on_question=to.on_question,
            **keywords,
        )


@contextmanager
def listeners(printer: answers.Printer | None) -> Iterator[Listeners]:
    """With no person at a terminal, approvals are denied and questions get no answer."""
    from agentmesh.cli import keyboard
    from agentmesh.client.attending import Listeners

    with nullcontext() if reach.is_agent() else keyboard.terminal() as terminal:
        if printer and terminal:
            printer.shows_questions = False
        yield Listeners(
            on_message=printer.show if printer else None,
            on_approval=terminal.approve if terminal else None,
            on_question=terminal.answer if terminal else None,
        )


async def conclude(
    result: Result, printer: answers.Printer | None, timeout: float, save_to: Path | None, **more: object
) -> int:
    """With no printer it prints JSON, which also holds ``more``."""
    if printer:
        await printer.finish(result, timeout)
    paths = answers.save_files(result, save_to)
    if not printer:
        fields = result.to_json()
        for file, path in zip(fields["attachments"], paths, strict=False):
            file["path"] = str(path)
        output.say_json(more | fields)
    return exits.OF_STATUS[result.status]


def check_folder(folder: Path | None) -> None:
    """Before asking, since afterwards the files would be lost."""
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--save-to: {folder} can't be used as a folder: {error.strerror}.") from None


def _attachment(path: Path) -> Attachment:
    from agentmesh.envelope import MAX_FILE_BYTES, Attachment

    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"--file: {path} can't be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"--file: {path} is larger than {MAX_FILE_BYTES // 2**20} MiB.")
    return Attachment(path.name.encode(errors="replace").decode(), data)
