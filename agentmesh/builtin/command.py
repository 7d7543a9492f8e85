"""The ``command`` agent: any program, run once for each turn."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import ClassVar, Literal

import attrs

from agentmesh import process, values
from agentmesh.builtin import usage_file
from agentmesh.connector import AgentConnector, AgentError, AgentTraits, Context, Finding, Turn, redact
from agentmesh.kit.programs import find_program, require_program

_PLACEHOLDER = "{prompt}"
# Linux's limit for one argument, less its closing NUL.
_MAX_ARGUMENT = 128 * 1024 - 1
_USE_STDIN = f"Take {_PLACEHOLDER} out of `command`, and have the program read standard input."


def _command(value: str | Sequence[str]) -> tuple[str, ...]:
    command = values.command_line(value)
    if _PLACEHOLDER in command[0]:
        raise ValueError(f'expected a program before "{_PLACEHOLDER}"')
    for argument in command:
        # Inside a longer argument, as in `sh -c "echo {prompt}"`, a sender's text could become code.
        option, equals, rest = argument.partition("=")
        as_option = option.startswith("-") and equals and rest == _PLACEHOLDER and " " not in option
        if _PLACEHOLDER in argument and argument != _PLACEHOLDER and not as_option:
            raise ValueError(
                f'expected "{_PLACEHOLDER}" as a whole argument or as "--option={_PLACEHOLDER}", '
                f"got {argument!r}"
            )
    return command


@attrs.define(kw_only=True, eq=False)
class Command(AgentConnector):
    """An agent that gives a program the prompt, and answers with its standard output."""

    traits: ClassVar[AgentTraits] = AgentTraits(workspace=True, streaming=True)

    #: With no ``{prompt}`` among the arguments, the prompt goes to standard input.
    command: tuple[str, ...] = attrs.field(converter=_command)
    env: Mapping[str, str] = attrs.field(factory=dict, converter=values.variables, repr=False)
    #: The most that the program writes to ``$AGENTMESH_USAGE``.
    usage: Literal["none", "tokens", "cost"] = attrs.field(
        default="none", validator=attrs.validators.in_(("none", "tokens", "cost"))
    )
    _context: Context = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        # This trait is the program's, and not the class's.
        vars(self)["traits"] = attrs.evolve(self.traits, usage=self.usage)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self._context = context
        self._program(context)
        yield

    async def check(self, context: Context) -> list[Finding]:
        program = find_program(self.command[0], context.base_dir, self.env)
        return [program if isinstance(program, Finding) else Finding("ok", f"Runs {program}.")]

    async def take_turn(self, turn: Turn) -> str:
        async with usage_file.counting(turn) as usage:
            return self._answer(await self._run(turn, usage))

    async def _run(self, turn: Turn, usage: Path) -> process.Finished:
        context = self._context
        arguments = self.command[1:]
        as_argument = any(_PLACEHOLDER in argument for argument in arguments)
        return await process.run(
            [self._program(context), *(_filled(argument, turn.prompt) for argument in arguments)],
            input=b"" if as_argument else turn.prompt.encode(errors="replace"),
            cwd=context.workspace if context.options.workspace else context.base_dir,
            env=context.environment(turn) | dict(self.env) | {usage_file.VARIABLE: str(usage)},
            on_output=turn.progress,
        )

    def _answer(self, finished: process.Finished) -> str:
        name = Path(self.command[0]).name
        if finished.returncode != 0:
            cause = (finished.stderr.strip() or redact(finished.stdout).strip())[-1000:]
            raise AgentError(f"{name} {finished.ending}" + (f": {cause}" if cause else "."))
        if "\0" in finished.stdout:
            raise AgentError(f"{name} wrote binary data. Its standard output must be UTF-8 text.")
        return finished.stdout.strip("\r\n")

    def _program(self, context: Context) -> str:
        return require_program(self.command[0], context.base_dir, self.env)


def _filled(argument: str, prompt: str) -> str:
    if _PLACEHOLDER not in argument:
        return argument
    filled = argument.replace(_PLACEHOLDER, prompt)
    if "\0" in filled:
        raise AgentError(f"The prompt holds a NUL character, which no argument can. {_USE_STDIN}")
    if len(filled.encode(errors="replace")) > _MAX_ARGUMENT:
        raise AgentError(f"The prompt is over 128 KiB, too long for an argument. {_USE_STDIN}")
    return filled
