"""``agentmesh dashboard``"""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentmesh.cli import options, output, reach
from agentmesh.errors import ConfigError, NotRunning

if TYPE_CHECKING:
    from agentmesh.config.model import Config


async def dashboard(as_json: options.Json = False, config: options.ConfigPath = None) -> None:
    """Print the dashboard's link, with its token."""
    import socket

    from agentmesh.config import load_config

    chosen = _chosen_token(load_config(config, only=()))
    async with reach.stored_mesh(config) as client:
        mesh, tokens = await client.status(), client.services.tokens
    # Another machine's address is usually its loopback.
    nodes = sorted(mesh.nodes, key=lambda node: node.host != socket.gethostname())
    node = next((node for node in nodes if node.url), None)
    if node is None or node.url is None:
        raise NotRunning(f"No node of the mesh {mesh.name!r} serves a dashboard. `agentmesh up` does.")
    url, reading = node.url, chosen or tokens.for_dashboard()
    # An agent must not answer for a person, and a node of the first release knows only the one token.
    own = reading if reach.is_agent() or node.reads == 1 else tokens.for_acting(reading)
    if as_json:
        output.say_json({"link": link(url, own), "url": url, "token": reading})
    else:
        output.verbatim(f"{link(url, own)}\n")


def link(url: str, token: str) -> str:
    from urllib.parse import quote

    return f"{url}/#token={quote(token, safe='')}"


def _chosen_token(config: Config) -> str | None:
    """A client may leave variables unset, but here that would give a link with the wrong token."""
    from agentmesh.config.source import read_toml

    if config.http is None or config.path is None:
        return None
    if config.http.token is None and "token" in read_toml(config.path)["http"]:
        raise ConfigError("http.token: its variable is not set. Set it as it is set for `agentmesh up`.")
    return config.http.token
