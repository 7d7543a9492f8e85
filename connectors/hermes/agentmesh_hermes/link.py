"""What ``agentmesh link`` puts into a Hermes home. It is the same for all three agent types."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from agentmesh.link import CannotLink, Offer, Plan
from agentmesh_hermes import yaml_edits

#: "false" in the processes of ``hermes-acp``, whose sessions each get an MCP server of their own.
MCP_SWITCH = "AGENTMESH_LINKED_MCP"

_NAME = "agentmesh"
_PLUGIN = Path(__file__).with_name("plugin")


def plan(offer: Offer, home: Path, *, is_elsewhere: bool = False) -> Plan:
    """``is_elsewhere`` says that Hermes runs on another machine, so that ``home`` is not its own."""
    if offer.acp_commands is not None:
        raise CannotLink("--acpx is for OpenClaw. Leave it out for Hermes.")
    config = offer.host_config or home.absolute() / "config.yaml"
    home = config.parent
    variables = {"AGENTMESH_URL": offer.http_url, "AGENTMESH_TOKEN": offer.token}
    files = {home / "skills" / _NAME / "SKILL.md": offer.skill}
    if offer.websocket_url:
        files |= {
            home / "plugins" / _NAME / file.name: file.read_text(encoding="utf-8")
            for file in sorted(_PLUGIN.iterdir())
            if file.suffix in (".py", ".json", ".yaml")
        }
    else:
        variables[MCP_SWITCH] = "true"
    # Hermes's .env overrides the environment, but a process that the mesh starts must keep its turn's token.
    lines = {name: f"{name}=${{{name}:-{value}}}" for name, value in variables.items()}

    def edit_config(text: str) -> str:
        if is_elsewhere and not offer.host_config:
            raise CannotLink(
                "This Hermes runs on another machine. Give --host-config a copy of its config.yaml."
            )
        if not home.is_dir():
            raise CannotLink(f"There is no folder {home}. Set `home`, or give --host-config.")
        return _linked(offer, text)

    comment = "".join(f"# {line}\n" for line in ("And in .env, beside config.yaml:", *lines.values()))
    return Plan(
        snippet=yaml_edits.dump(_settings(offer)) + comment,
        edits={config: edit_config, home / ".env": partial(_with_variables, lines)},
        files=files,
        notes=("Restart Hermes's gateway, `hermes serve` and the mesh, if they are running.",),
    )


def _settings(offer: Offer) -> dict[str, Any]:
    if offer.websocket_url:
        platform = {
            "enabled": True,
            "gateway_restart_notification": False,
            "extra": {"url": offer.websocket_url, "timeout": offer.timeout},
        }
        return {"plugins": {"enabled": [_NAME]}, "platforms": {_NAME: platform}}
    server = {
        "enabled": f"${{{MCP_SWITCH}}}",
        "url": f"{offer.http_url}/mcp",
        "headers": {"Authorization": "Bearer ${AGENTMESH_TOKEN}"},
        "timeout": offer.timeout,
    }
    return {"mcp_servers": {_NAME: server}}


def _linked(offer: Offer, text: str) -> str:
    document, settings = yaml_edits.load(text), _settings(offer)
    if offer.websocket_url and _holds(document.get("plugins"), "disabled", _NAME):
        raise CannotLink(f"`plugins.disabled` names {_NAME}. Take it out, and run this again.")
    # An earlier link of the other kind would give the model each tool twice.
    other = "mcp_servers" if offer.websocket_url else "platforms"
    if isinstance(document.get(other), dict) and _NAME in document[other]:
        settings[other] = {_NAME: {"enabled": False}}
    return yaml_edits.merge(text, settings)


def _holds(table: object, key: str, item: str) -> bool:
    return isinstance(table, dict) and isinstance(table.get(key), list) and item in table[key]


def _with_variables(lines: Mapping[str, str], text: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    for name, line in lines.items():
        text, count = re.subn(
            rf"(?m)^(\ufeff?[ \t]*(?:export[ \t]+)?){name}[ \t]*=[^\r\n]*",
            r"\g<1>" + line.replace("\\", r"\\"),
            text,
        )
        if not count:
            text += (newline if text and not text.endswith("\n") else "") + line + newline
    return text
