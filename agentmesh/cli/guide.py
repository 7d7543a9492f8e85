"""``agentmesh result``, ``answer``, ``steer`` and ``continue``: for a chain that has begun."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Annotated

import typer

from agentmesh.cli import answers, ask, chains, options, output, reach
from agentmesh.errors import UsageError

Chain = Annotated[str, typer.Argument(metavar="CHAIN", help=chains.HELP)]

_NONE_OPEN = "No question of that chain is open."


async def result(
    chain: Chain,
    save_to: ask.SaveTo = None,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="DURATION", parser=options.duration, show_default=False, help="Give up. Default: 1h."
        ),
    ] = options.DEFAULT_TIMEOUT,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> int:
    """Wait for a chain's end, and print its answer.

    A timeout or Ctrl-C leaves the chain running.
    """
    ask.check_folder(save_to)
    printer = None if as_json else answers.Printer(stops=False)
    async with reach.stored_mesh(config) as client:
        chain = await chains.resolve(client, chain)
        with ask.listeners(printer) as listeners:
            ended = await client.result(
                chain,
                timeout=timeout,
                on_message=listeners.on_message,
                on_approval=listeners.on_approval,
                on_question=listeners.on_question,
            )
    return await ask.conclude(ended, printer, timeout, save_to)


def answer(
    chain: Chain,
    text: Annotated[
        str | None,
        typer.Argument(metavar="TEXT", help="The answer, an option's number, or - for standard input."),
    ] = None,
    question: Annotated[
        str | None, typer.Option(metavar="ID", help="Which question. Default: the oldest.")
    ] = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> Awaitable[None]:
    """Answer an agent's question. Without TEXT, list the open ones."""
    reach.require_person("answer for a person")
    words = text if text is None else options.text_of(text).strip()
    if words == "":
        raise UsageError("There is nothing to answer with: the text is blank.")

    async def run() -> None:
        from agentmesh.routing import notices

        async with reach.stored_mesh(config) as client:
            id = await chains.resolve(client, chain)
            asked = [found for found in await client.questions(id) if question in (None, found.id)]
            if words and not (asked and await client.answer(id, words, question=asked[0].id)):
                raise UsageError("That question is closed." if question else _NONE_OPEN)
        if as_json:
            output.say_json({"chain": id, "question": asked[0].id} if words else asked)
        elif words:
            output.say(f"The answer goes to {asked[0].agent}.")
        else:
            listed = (f"[{found.id}] {notices.asks(found)}" for found in asked)
            output.say("\n".join(listed) or _NONE_OPEN)

    return run()


def steer(
    chain: Chain, text: options.Text, as_json: options.Json = False, config: options.ConfigPath = None
) -> Awaitable[None]:
    """Correct a running chain."""
    reach.require_person("steer a chain")
    if not (text := options.text_of(text)).strip():
        raise UsageError("There is nothing to steer with: the text is blank.")

    async def run() -> None:
        async with reach.stored_mesh(config) as client:
            id = await chains.resolve(client, chain)
            if not await client.steer(id, text):
                raise UsageError("That chain has ended, so there is nothing to steer.")
        if as_json:
            output.say_json({"chain": id})
        else:
            output.say("The correction goes to the running work.")

    return run()


async def go_on(
    chain: Chain,
    save_to: ask.SaveTo = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> int:
    """Go on from where a limit stopped a chain, and print the answer.

    It gets a fresh allowance. A timeout or Ctrl-C stops it.
    """
    reach.require_person("renew an allowance")
    ask.check_folder(save_to)
    printer = None if as_json else answers.Printer()
    async with reach.running_mesh(config) as client:
        chain = await chains.resolve(client, chain)
        with ask.listeners(printer) as listeners:
            ended = await client.go_on(chain, listeners, timeout)
    return await ask.conclude(ended, printer, timeout, save_to)
