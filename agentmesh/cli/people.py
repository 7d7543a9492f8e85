"""``agentmesh invite`` and ``agentmesh people``"""

from __future__ import annotations

import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from agentmesh.cli import options, output, reach
from agentmesh.errors import ConfigError

if TYPE_CHECKING:
    from agentmesh.control.people import Person
    from agentmesh.routing.directory import ChannelCard

Channel = Annotated[str, typer.Argument(metavar="CHANNEL", help="The NAME of [channels.NAME].")]

_HOW_TO_END = {
    "allow": "To remove someone who is in mesh.toml, take the id out of `allow` and run `agentmesh reload`.",
    "joined": "To remove someone who has joined: agentmesh people remove CHANNEL ID",
    "invited": "To revoke an invitation: agentmesh people remove CHANNEL ID",
}


async def invite(
    channel: Channel,
    name: Annotated[str, typer.Option(metavar="TEXT", help="Whom it is for, as `people` will show.")] = "",
    expires: Annotated[
        float,
        typer.Option(
            metavar="DURATION", parser=options.duration, show_default=False, help="30m, 7d. Default: 24h."
        ),
    ] = 86400.0,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Print a one-time code. Whoever sends it to the bot is allowed."""
    reach.require_person("invite people")
    async with reach.stored_mesh(config) as client:
        code, until = await client.people.invite(channel, name=name, expires=expires), time.time() + expires
        card = client.directory.channels[channel]
        shared = [agent.name for agent in client.agents if agent.session == "main"]
    bot, link = _way_in(card, code)
    if as_json:
        output.say_json({"channel": channel, "code": code, "expires": until, "link": link})
    else:
        # The code alone is the output, so that a script can take it.
        output.say((code, "bold"))
        output.note(
            f"The first person who sends this to {bot} before {output.clock(until)} is allowed on {channel}."
        )
        if link:
            output.note(f"Or give them this link: {link}")
    if shared:
        warning = f'{", ".join(shared)}: with session = "main", each person can learn what the others said.'
        output.note((warning, "yellow"))


def _way_in(card: ChannelCard, code: str) -> tuple[str, str | None]:
    """Whom to send the code to, and a link that does so."""
    from agentmesh.config.discovery import load_connector

    bot, link = card.username, ""
    # Its connector need not be installed here.
    with suppress(ConfigError):
        if setup := getattr(load_connector(card.channel), "setup", None):
            bot, link = setup.bot.format(username=card.username, self_id=card.self_id), setup.link
    return bot or "the bot", link.format(bot=bot, code=code) if bot and link else None


def people(
    context: typer.Context, as_json: options.Json = False, config: options.ConfigPath = None
) -> Awaitable[None] | None:
    """List or remove the people who are allowed, and open invitations."""
    return None if options.has_subcommand(context) else list_all(None, as_json, config)


async def list_all(
    channel: Annotated[str | None, typer.Argument(metavar="CHANNEL", help="Just this one.")] = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """List who is allowed, and the open invitations."""
    reach.require_person("list people")
    async with reach.stored_mesh(config) as client:
        found = await client.people.list(channel)
    if as_json:
        output.say_json(found)
    elif not found:
        output.say("Nobody is allowed or invited. `agentmesh invite CHANNEL` prints a code.")
    else:
        rows = ((p.channel, output.one_line(p.id, 300), output.one_line(p.name), _standing(p)) for p in found)
        output.table(("CHANNEL", "ID", "NAME", "STATUS"), rows)
        for status, advice in _HOW_TO_END.items():
            if any(person.status == status for person in found):
                output.note((advice, "dim"))


async def remove(
    channel: Channel,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `agentmesh people` lists it.")],
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> None:
    """Remove a person and stop their work, or revoke an invitation."""
    reach.require_person("remove people")
    async with reach.stored_mesh(config) as client:
        stopped = await client.people.remove(channel, id)
    if as_json:
        output.say_json({"channel": channel, "stopped": stopped})
    else:
        output.say(
            f"Removed from {channel}.", f" Stopped {output.counted(stopped, 'chain')}." if stopped else ""
        )


def _standing(person: Person) -> str:
    if person.expires:
        return f"invited, until {output.clock(person.expires)}"
    return f"joined {output.clock(person.since)}" if person.since else "in mesh.toml"
