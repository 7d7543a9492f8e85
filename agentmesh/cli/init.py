"""``agentmesh init``"""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from agentmesh.cli import options, output
from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.builtin.acp.installed import CodingAgent
    from agentmesh.hosts import Host, Secret

_LEAVE_OUT = "none"


class _Kind(NamedTuple):
    """A kind of host that ``init`` looks for."""

    type: str
    title: str
    flag: str
    wanted: str


_OPENCLAW = _Kind("openclaw", "OpenClaw", "--openclaw", "Its gateway's URL or its openclaw.json")
_HERMES = _Kind("hermes-acp", "Hermes", "--hermes", "The path of its `hermes` program")


def init(
    file: options.ConfigArgument = None,
    openclaw: Annotated[
        str | None, typer.Option(metavar="WHERE", help="A gateway's URL, an openclaw.json, or none.")
    ] = None,
    hermes: Annotated[str | None, typer.Option(metavar="WHERE", help="The hermes program, or none.")] = None,
    coding_agents: Annotated[
        bool, typer.Option(help="Look for Claude Code, Codex, Gemini CLI and opencode.")
    ] = True,
    chat: Annotated[
        list[str] | None, typer.Option(metavar="TYPE", help="Add a chat, such as discord. May be repeated.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file, and keep a backup.")] = False,
    no_input: Annotated[bool, typer.Option("--no-input", help="Ask nothing, even on a terminal.")] = False,
    secret: Annotated[
        str | None,
        typer.Option(metavar="VARIABLE", help="Only hand a secret from its host's files to the shell."),
    ] = None,
    config: options.ConfigPath = None,
) -> None:
    """Write a mesh.toml and its .env for the OpenClaw, Hermes and coding agents on this machine."""
    from agentmesh.cli import chats, first_secrets, starter
    from agentmesh.config.env_file import EnvFile
    from agentmesh.config.source import named_config

    places = {_OPENCLAW: openclaw, _HERMES: hermes}
    if secret is not None:
        _hand_over(secret, places)
        return
    may_ask = not no_input and sys.stdin.isatty() and sys.stdout.isatty()
    named = options.one_file(file, config)
    path = named_config(named)
    replace = os.path.lexists(path)
    if replace and not (force or (may_ask and typer.confirm(output.printable(f"Replace {path}?")))):
        raise UsageError(f"{path} exists, and is left as it is. Name another file, or add --force.")

    env = EnvFile.beside(path)
    hosts = {kind.type: host for kind, place in places.items() if (host := _look_for(kind, place, may_ask))}
    coders = _look_for_coding_agents() if coding_agents else []
    chosen = chats.choose(chat or (), may_ask)
    secrets = [host.secret for host in hosts.values() if host.secret]
    secrets += [secret for one in chosen for secret in one.secrets]
    assert env.path is not None
    given = {} if env.path.is_dir() else first_secrets.gather(secrets, env, may_ask)
    backup = starter.write(
        path, starter.compose(hosts, coders, [one.table for one in chosen]), replace=replace
    )
    output.say(("Wrote ", "green"), f"{path}", f" (the old one is {backup.name})." if backup else ".")
    if given:
        first_secrets.add(env.path, given)
        output.say(("Wrote ", "green"), f"{', '.join(given)} to {env.path}, which only you can read.")
    _say_what_is_missing([one for one in secrets if one.variable not in {*given, *env.values}], env.path)
    agents = [*(host.agent for host in hosts.values()), *(coder.name for coder in coders)]
    _say_what_is_next(agents or [starter.ECHO], named)


def _look_for(kind: _Kind, place: str | None, may_ask: bool) -> Host | None:
    from agentmesh.cli.starter import find_host

    by_flag = bool(place)
    while place != _LEAVE_OUT:
        try:
            if host := find_host(kind.type, place):
                output.say(("Found ", "green"), f"{host.summary}.")
                return host
            problem = f"{kind.title} was not found."
        except UsageError as error:
            if by_flag:
                raise UsageError(f"{kind.flag}: {error}") from None
            problem = str(error)
        if not may_ask:
            output.say((problem, "yellow"), f" It is left out; {kind.flag} tells where it is.")
            break
        output.say((problem, "yellow"))
        answer = typer.prompt(f"{kind.wanted} (Enter leaves it out)", default="", show_default=False)
        place = answer.strip() or _LEAVE_OUT
    return None


def _look_for_coding_agents() -> list[CodingAgent]:
    from agentmesh.builtin.acp.installed import CODING_AGENTS

    for agent in CODING_AGENTS:
        if agent.is_installed:
            output.say(("Found ", "green"), f"{agent.title}.")
        elif agent.lacks_adapter:
            problem = f"{agent.title} is here, but its ACP adapter is not."
            output.say((problem, "yellow"), f" It is left out; `{agent.install}` installs that.")
    return [agent for agent in CODING_AGENTS if agent.is_installed]


def _hand_over(variable: str, places: dict[_Kind, str | None]) -> None:
    from agentmesh.cli.starter import find_host

    if sys.stdout.isatty():
        line = f'export {variable}="$(agentmesh init --secret {variable})"'
        raise UsageError(f"--secret shows nothing on a terminal. Use it like this: {line}")
    for kind, place in places.items():
        host = None if place == _LEAVE_OUT else find_host(kind.type, place)
        if host and host.secret and host.secret.variable == variable and host.secret.value:
            output.verbatim(f"{host.secret.value}\n")
            return
    raise UsageError(f"No host's files here give a value for {variable}. Set it yourself.")


def _say_what_is_missing(secrets: list[Secret], env: Path) -> None:
    if secrets and env.is_dir():
        output.say(f"\n{env} is a folder, so set these in the environment:")
    elif secrets:
        output.say(f"\nAdd to {env}, and keep that file to yourself:")
    for secret in secrets:
        output.say((f"  {secret.variable}=", "bold"), f"...  # {secret.meaning}")


def _say_what_is_next(agents: list[str], named: Path | None) -> None:
    option = f" -c {shlex.quote(str(named))}" if named else ""
    output.say("\nNext:")
    for line in (f"agentmesh doctor{option}", f"agentmesh up{option}"):
        output.say((f"  {line}", "bold"))
    output.say("And then, in another terminal:")
    output.say((f'  agentmesh ask {agents[0]} "Hello"{option}', "bold"))
