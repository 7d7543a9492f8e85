"""Works out what the mesh offers an agent's host, whether or not the mesh runs."""

from __future__ import annotations

import shlex
import socket
import sys
import sysconfig
from importlib import resources
from pathlib import Path
from urllib.parse import urlsplit

import attrs

from agentmesh import values
from agentmesh.builtin.websocket import WebSocket
from agentmesh.bus.bus import open_bus
from agentmesh.bus.embedded.server import running_server
from agentmesh.bus.roll_call import call_the_roll
from agentmesh.calls.tokens import Tokens
from agentmesh.config import load_config
from agentmesh.config.model import Config
from agentmesh.errors import NotRunning, UnknownAgent, nearest
from agentmesh.hosts import LONGEST_WAIT
from agentmesh.link import CannotLink, Linkable, Offer, Plan
from agentmesh.mesh import run_mesh
from agentmesh.serve.listener import DEFAULT_LISTEN

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}

_NO_CHANNEL = """\
The mesh has no WebSocket channel on a fixed port, so this links the MCP server in place of the plugin.
Only the plugin keeps the host's users in separate sessions and takes late answers back to them.
For that, add these lines to mesh.toml, restart the mesh and link again:

[channels.hosts]
type = "websocket"
"""


async def plan_for(path: Path | None, agent: str, *, host_config: Path | None, acpx: bool) -> Plan:
    config = load_config(path, only=())
    if agent not in config.agents:
        raise UnknownAgent(f"There is no agent {agent!r}. {nearest(agent, config.agents)}")
    connector = load_config(config.path, only=[agent]).agents[agent].connector
    if not isinstance(connector, Linkable):
        raise CannotLink(
            f"{agent} is of type {config.agents[agent].type!r}, which has no host to link. "
            "Name an OpenClaw or a Hermes agent."
        )
    offer, notes = await offer_for(config, agent)
    plan = connector.link(
        attrs.evolve(
            offer,
            host_config=host_config and values.user_path(host_config).absolute(),
            acp_commands=_acp_commands(config, agent, offer.command) if acpx else None,
        )
    )
    return attrs.evolve(plan, notes=(*notes, *plan.notes))


async def offer_for(config: Config, agent: str) -> tuple[Offer, list[str]]:
    """The offer, and notes for the user. A mesh that is not running is started for it, with no connector."""
    channels = [name for name, channel in config.channels.items() if channel.type == "websocket"]
    websocket_url = _websocket_url(load_config(config.path, only=channels))
    tokens, running_at = await _look_into(load_config(config.path, only=()))
    http_url, notes = _http_url(config, running_at)
    if websocket_url is None:
        notes.append(_NO_CHANNEL)
    command = _command()
    skill = resources.files("agentmesh.link").joinpath("SKILL.md").read_text(encoding="utf-8")
    offer = Offer(
        agent=agent,
        token=tokens.issue(agent),
        http_url=http_url,
        websocket_url=websocket_url,
        command=command,
        # Putting our folder on the host's PATH would give it our Python too.
        skill=skill.replace("agentmesh dispatch", shlex.join([*command, "dispatch"])),
        timeout=LONGEST_WAIT,
    )
    return offer, notes


async def _look_into(config: Config) -> tuple[Tokens, str | None]:
    """The mesh's tokens, and the address of a node that runs on this machine."""
    assert config.mesh.state_dir is not None
    try:
        async with open_bus(running_server(config.mesh.state_dir, config.nats), config.mesh.name) as bus:
            nodes = await call_the_roll(bus)
            urls = (node.url for node in nodes if node.url and node.host == socket.gethostname())
            return await Tokens.load(bus), next(urls, None)
    except NotRunning:
        async with run_mesh(attrs.evolve(config, http=None)) as node:
            return node.services.tokens, None


def _http_url(config: Config, running_at: str | None) -> tuple[str, list[str]]:
    listen = config.http and config.http.listen
    host, port = values.host_and_port(listen or DEFAULT_LISTEN)
    url = f"http://{_reachable(host, port)}"
    if port and (listen or running_at in (None, url)):
        return url, []
    cure = f'Give [http] a `listen` with a fixed port, such as "{DEFAULT_LISTEN}"'
    if running_at is None:
        raise CannotLink(f"The host needs the mesh's address, and http.listen has port 0. {cure}.")
    return running_at, [f"{running_at} is the mesh's address only until it restarts. {cure}, and link again."]


def _websocket_url(config: Config) -> str | None:
    for channel in config.channels.values():
        if isinstance(channel.connector, WebSocket):
            url = urlsplit(channel.connector.url)
            if url.hostname and url.port:
                return f"ws://{_reachable(url.hostname, url.port)}{url.path}"
    return None


def _reachable(host: str, port: int) -> str:
    host = _LOOPBACK_FOR.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _command() -> tuple[str, ...]:
    script = Path(sysconfig.get_path("scripts"), "agentmesh")
    return (str(script),) if script.is_file() else (sys.executable, "-m", "agentmesh")


def _acp_commands(config: Config, agent: str, command: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    allowed = config.agents[agent].options.may_call
    others = [name for name in (config.agents if allowed is None else allowed) if name != agent]
    if not others:
        raise CannotLink(f"{agent} may call no other agent, so --acpx has nothing to offer. Leave it out.")
    return {name: (*command, "acp", "--agent", name, "-c", str(config.path)) for name in others}
