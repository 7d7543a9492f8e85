"""The reference page of the commands keeps up with them."""

import re
from pathlib import Path

import typer.main

from agentmesh import cli

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "commands.md"


def options_of(command):
    yield from (name for parameter in command.params for name in parameter.opts if name.startswith("-"))
    for subcommand in getattr(command, "commands", {}).values():
        yield from options_of(subcommand)


def test_each_command_has_a_section_and_each_option_is_named():
    root, page = typer.main.get_command(cli._application()), PAGE.read_text()
    headings = " ".join(re.findall(r"(?m)^## (.*)", page)).replace(",", "").split()
    assert set(root.commands) - set(headings) == set()
    assert set(options_of(root)) - set(re.findall(r"--?[a-z][a-z-]*", page)) == set()
