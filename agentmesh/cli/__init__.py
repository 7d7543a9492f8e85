"""The ``agentmesh`` command: parse, call the library, render.

Every command's module is imported for ``--help``, so each imports the runtime inside its functions.
"""

from __future__ import annotations

import typer

from agentmesh.cli import (
    ask,
    backup,
    chat,
    check,
    dashboard,
    dispatch,
    doctor,
    exits,
    failed,
    guide,
    history,
    init,
    link,
    people,
    post,
    reload,
    service,
    sessions,
    status,
    stdio,
    stop,
    tail,
    trace,
    up,
    usage,
)

__all__ = ["main"]

#: In the order of ``--help``. A name of two words is a subcommand, and follows its parent.
_COMMANDS: dict[str, exits.Command] = {
    "init": init.init,
    "check": check.check,
    "doctor": doctor.doctor,
    "link": link.link,
    "up": up.up,
    "reload": reload.reload,
    "service": service.service,
    "service install": service.install,
    "service status": service.status,
    "service remove": service.remove,
    "ask": ask.ask,
    "chat": chat.chat,
    "result": guide.result,
    "answer": guide.answer,
    "steer": guide.steer,
    "continue": guide.go_on,
    "dispatch": dispatch.dispatch,
    "post": post.post,
    "status": status.status,
    "dashboard": dashboard.dashboard,
    "tail": tail.tail,
    "history": history.history,
    "trace": trace.trace,
    "usage": usage.usage,
    "stop": stop.stop,
    "invite": people.invite,
    "people": people.people,
    "people list": people.list_all,
    "people remove": people.remove,
    "sessions": sessions.sessions,
    "sessions reset": sessions.reset,
    "failed": failed.failed,
    "failed list": failed.list_all,
    "failed show": failed.show,
    "failed retry": failed.retry,
    "failed discard": failed.discard,
    "backup": backup.backup,
    "restore": backup.restore,
    "mcp": stdio.mcp,
    "acp": stdio.acp,
}

_ABOUT = "Joins AI agents and chat channels over NATS, with sessions kept apart and loops that stop."
_EXIT_CODES = (
    "Exit codes: 0 done; 1 no trigger (dispatch only); 2 usage or configuration; 3 stopped by a limit; "
    "4 failed, or no mesh is running; 5 timed out."
)


def main() -> int:
    return exits.code_of(lambda: _application()(prog_name="agentmesh"))


def _application() -> typer.Typer:
    # Rich's help would take longer to import than all the rest.
    root = typer.Typer(
        help=_ABOUT,
        epilog=_EXIT_CODES,
        rich_markup_mode=None,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    root.callback()(_version)
    groups = {"": root}
    for words, command in _COMMANDS.items():
        parent, _, name = words.rpartition(" ")
        if any(other.startswith(f"{words} ") for other in _COMMANDS):
            groups[words] = typer.Typer(callback=exits.finishing(command), invoke_without_command=True)
            root.add_typer(groups[words], name=name)
        else:
            groups[parent].command(name)(exits.finishing(command))
    return root


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"agentmesh {version('agentmesh')}")
        raise typer.Exit


def _version(
    _: bool = typer.Option(
        False, "--version", help="Show the version.", callback=_show_version, is_eager=True
    ),
) -> None:
    pass
